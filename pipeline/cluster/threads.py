"""Using a second core within one process, for work that spends its time outside Python."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from chunkwise.pipeline.environment import usable_cores

_MOST_THREADS = 4
T = TypeVar("T")


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Work like `map`, but compute the next few items in threads."""
    threads = min(usable_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        under_way: deque[Future[T]] = deque()
        for item in items:
            under_way.append(pool.submit(function, item))
            if len(under_way) > threads:
                yield under_way.popleft().result()
        yield from (each.result() for each in under_way)
