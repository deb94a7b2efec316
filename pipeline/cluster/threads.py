"""Using a second core within one process, for work that spends its time outside Python."""

import contextvars
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, TypeVar

from chunkwise.pipeline.core.environment import usable_cores

_MOST_THREADS = 4
T = TypeVar("T")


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


class ThreadExecutor:
    """An executor on threads. Use it in a `with` block.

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
        return self._pool.submit(contextvars.copy_context().run, lambda: function(*_resolved(arguments)))

    def gather(self, handles: Sequence[Any]) -> list[Any]:
        return list(map(_resolved, handles))

    def span(self, name: str) -> AbstractContextManager[object]:
        return nullcontext()


def _resolved(value: Any) -> Any:
    """Replace handles by their results. As in Dask, they may lie in plain lists, tuples and dictionaries."""
    if isinstance(value, Future):
        return value.result()
    if type(value) in (list, tuple):
        return type(value)(map(_resolved, value))
    if type(value) is dict:
        return {key: _resolved(each) for key, each in value.items()}
    return value
