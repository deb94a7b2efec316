"""Checking stored files on the workers, which are about to read them anyway."""

from collections.abc import Sequence

from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.store import cached

_FILES_A_TASK = 8


def are_sound(executor: Executor, urls: Sequence[str]) -> bool:
    """Neighbours in name share a worker, so most blocks are checked where their chunk will train."""
    urls, tasks = sorted(urls), -(-len(urls) // _FILES_A_TASK)
    shares = [urls[len(urls) * task // tasks : len(urls) * (task + 1) // tasks] for task in range(tasks)]
    checks = [
        executor.submit("check-files", _all_sound, own, near=at / tasks) for at, own in enumerate(shares)
    ]
    return all(executor.gather(checks))


def _all_sound(urls: list[str]) -> bool:
    return all(list(map(cached.is_sound, urls)))
