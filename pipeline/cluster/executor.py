"""Who does the work: this process, its threads, or a cluster. Results never depend on which."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from chunkwise.pipeline.core.environment import usable_cores

T = TypeVar("T")

Handle = Any  # stands for a task's result, wherever that lives
# The tasks whose names begin like this belong beside a large array, so Dask must not move them elsewhere.
KEPT_IN_PLACE = ("shard-", "open-state", "round-record", "checkpoint")
_MOST_THREADS = 4


class Transfer(NamedTuple):
    """Results that a worker fetched from another."""

    sender: str
    size: int
    seconds: float


class TaskSite(NamedTuple):
    """Where the running task is."""

    worker: str = "this process"
    workers: int = 1  # in the cluster
    # It returns the transfers to this worker since the last call, of tasks whose names begin as given.
    new_transfers: Callable[[tuple[str, ...]], list[Transfer]] = lambda names: []


task_site: ContextVar[TaskSite] = ContextVar("task_site", default=TaskSite())  # noqa: B039 (immutable)


class Executor(Protocol):
    def submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, near: float | None = None
    ) -> Handle:
        """Schedule a pure function. Handles within its arguments are replaced by their results.

        `near`, from 0 to below 1, picks a preferred worker from the list of workers. Tasks with equal or
        close values share a worker, so that their data and their results need not travel.
        """

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        """Wait for results and bring them here."""

    def span(self, name: str) -> AbstractContextManager[object]:
        """Group the tasks submitted inside, for the dashboard."""


class InProcess:
    """Runs each task at once, in the calling thread."""

    def submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, near: float | None = None
    ) -> Handle:
        return function(*arguments)

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        return list(handles)

    def span(self, name: str) -> AbstractContextManager[object]:
        return nullcontext()

    def step(self, name: str) -> AbstractContextManager[Executor]:
        return nullcontext(self)


def run_each(
    executor: Executor, name: str, function: Callable[..., T], arguments: Iterable[tuple[Any, ...]]
) -> list[T]:
    return executor.gather([executor.submit(name, function, *each) for each in arguments])


def even_task_count(items: int, most: int) -> int:
    """Count the tasks for these items, at `most` each. It is even, so that two workers end together."""
    return 2 * -(-items // (2 * most))


def consecutive_shares(items: list[T], tasks: int) -> list[list[T]]:
    return [items[len(items) * task // tasks : len(items) * (task + 1) // tasks] for task in range(tasks)]


def reduce_tree(
    executor: Executor, name: str, combine: Callable[..., Any], handles: Sequence[Handle], fan_in: int
) -> Sequence[Handle]:
    """Combine neighbours until at most `fan_in` are left. Only their number shapes the tree."""
    while len(handles) > fan_in:
        groups = [handles[start : start + fan_in] for start in range(0, len(handles), fan_in)]
        handles = [executor.submit(name, combine, *group) if len(group) > 1 else group[0] for group in groups]
    return handles


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Work like `map`, but compute the next few items in threads."""
    first = list(itertools.islice(items := iter(items), 2))
    if len(first) < 2:  # Counting the cores takes longer than a short answer does.
        yield from map(function, first)
        return
    threads = min(usable_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        under_way: deque[Future[T]] = deque()
        for item in itertools.chain(first, items):
            under_way.append(pool.submit(function, item))
            if len(under_way) > threads:
                yield under_way.popleft().result()
        yield from (each.result() for each in under_way)


class ThreadExecutor(InProcess):
    """An executor on threads, for work that spends its time outside Python. Use it in a `with` block.

    Tasks start in the order of their submission, so none can wait for one that lacks a thread.
    """

    def __init__(self, most_threads: int = _MOST_THREADS) -> None:
        self._pool = ThreadPoolExecutor(min(usable_cores(), most_threads))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit(
        self, name: str, function: Callable[..., T], *arguments: Any, near: float | None = None
    ) -> Future[T]:
        return self._pool.submit(copy_context().run, lambda: function(*_resolved(arguments)))

    def gather(self, handles: Sequence[Any]) -> list[Any]:
        return list(map(_resolved, handles))


def _resolved(value: Any) -> Any:
    """Replace handles by their results. As in Dask, they may lie in plain lists, tuples and dictionaries."""
    if isinstance(value, Future):
        return value.result()
    if type(value) in (list, tuple):
        return type(value)(map(_resolved, value))
    if type(value) is dict:
        return {key: _resolved(each) for key, each in value.items()}
    return value
