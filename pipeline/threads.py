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


class Behind:
    """Runs calls in their order, while the caller prepares the next. None outlasts the `with`."""

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(1)
        self._last: Future[Any] | None = None
        return self

    def run(self, function: Callable[..., object], *arguments: Any) -> None:
        self._wait()
        self._last = self._pool.submit(function, *arguments)

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown()
        self._wait()  # its error comes first, as it would without a thread

    def _wait(self) -> None:
        last, self._last = self._last, None
        if last:
            last.result()
