"""Writing files on another thread, while the caller prepares the next."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self


class BackgroundCalls:
    """Runs up to `at_once` calls in threads, and so in order if that is 1. The `with` waits for them all."""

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
            call.result()  # A call's error takes the place of a later one, as it would without a thread.
