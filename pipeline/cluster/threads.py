"""Using a second core within one process, for work that spends its time outside Python."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, TypeVar

from chunkwise.pipeline.environment import usable_cores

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
    """An executor for tasks that take no handles as arguments. Use it in a `with` block."""

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit(
        self, name: str, function: Callable[..., T], *arguments: Any, near: float | None = None
    ) -> Future[T]:
        return self._pool.submit(function, *arguments)

    def gather(self, handles: Sequence[Future[T]]) -> list[T]:
        return [handle.result() for handle in handles]

    def span(self, name: str) -> AbstractContextManager[object]:
        return nullcontext()
