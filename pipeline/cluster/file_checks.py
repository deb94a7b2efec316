"""Checking stored files on the workers, which are about to read them anyway."""

from collections.abc import Sequence

from chunkwise.pipeline.cluster.executor import Executor, consecutive_shares
from chunkwise.pipeline.store import cached

_FILES_A_TASK = 8


def are_sound(executor: Executor, urls: Sequence[str]) -> bool:
    """Neighbours in name share a worker, so most blocks are checked where their chunk will train."""
    tasks = -(-len(urls) // _FILES_A_TASK)
    shares = consecutive_shares(sorted(urls), tasks)
    checks = [
        executor.submit("check-files", _all_sound, own, near=at / tasks) for at, own in enumerate(shares)
    ]
    return all(executor.gather(checks))


def _all_sound(urls: list[str]) -> bool:
    return all(list(map(cached.is_sound, urls)))
