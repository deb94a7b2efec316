"""Using a second core within one process, for work that spends its time outside Python."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

from chunkwise.pipeline.environment import usable_cores

_MOST_THREADS = 4
T = TypeVar("T")


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """As `map`, a few items ahead."""
    threads = min(usable_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        under_way: deque[Future[T]] = deque()
        for item in items:
            under_way.append(pool.submit(function, item))
            if len(under_way) > threads:
                yield under_way.popleft().result()
        yield from (each.result() for each in under_way)


class BackgroundCalls:
    """Runs calls while the caller prepares the next: in their order, unless several may be under way. None
    outlasts the `with`."""

    def __init__(self, at_once: int = 1) -> None:
        self._at_once, self._pool = at_once, ThreadPoolExecutor(at_once)
        self._under_way: deque[Future[Any]] = deque()

    def __enter__(self) -> Self:
        return self

    def run(self, function: Callable[..., object], *arguments: Any) -> None:
        if len(self._under_way) == self._at_once:
            self._under_way.popleft().result()
        self._under_way.append(self._pool.submit(function, *arguments))

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown()
        for call in self._under_way:
            call.result()  # its error comes first, as it would without a thread
