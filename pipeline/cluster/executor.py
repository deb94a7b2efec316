"""Who does the work: this process, or a cluster. Results never depend on which."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

Handle = Any  # stands for a task's result, wherever that lives
# The tasks whose names begin like this belong beside a large array, so Dask must not move them elsewhere.
KEPT_IN_PLACE = ("shard-", "open-state", "round-record", "checkpoint")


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
