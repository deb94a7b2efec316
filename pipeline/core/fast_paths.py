"""Chooses between a function's plain code and its compiled kernel, which give the same bits.

Loading the kernels takes a second and 100 MB, compiling them takes ten seconds more, and a light install has
no Numba. So training uses the kernels, and prediction does only once it has met enough work to repay that.
"""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")

_LARGE_BATCH_BYTES = 1 << 16  # Smaller batches never count, so a service does not stall one day to compile.
_REPAYING_BYTES = 1 << 21

_is_plain = ContextVar("is_plain", default=False)
_bytes_in_large_batches = 0
_has_loaded_a_kernel = False


@functools.cache
def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def may_compile() -> bool:
    return not _is_plain.get() and is_installed("numba")


def note_loaded_kernel() -> None:
    """Numba is set up for the first kernel. Each further one then loads in milliseconds."""
    global _has_loaded_a_kernel
    _has_loaded_a_kernel = True


def repays_compiling(batch_bytes: int) -> bool:
    global _bytes_in_large_batches
    if batch_bytes >= _LARGE_BATCH_BYTES:
        _bytes_in_large_batches += batch_bytes
    return _has_loaded_a_kernel or _bytes_in_large_batches >= _REPAYING_BYTES


@contextmanager
def plain_code(is_wanted: bool = True) -> Iterator[None]:
    """Keep this thread from the kernels."""
    token = _is_plain.set(is_wanted or _is_plain.get())
    try:
        yield
    finally:
        _is_plain.reset(token)


def with_kernel(module: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """The module lies beside the function's own, and has a compiled function of the same name."""

    def decorate(plain: Callable[P, R]) -> Callable[P, R]:
        @functools.cache
        def kernel() -> Callable[P, R]:
            sibling = importlib.import_module(f"{plain.__module__.rpartition('.')[0]}.{module}")
            return cast(Callable[P, R], getattr(sibling, plain.__name__.lstrip("_")))

        @functools.wraps(plain)
        def call(*arguments: P.args, **options: P.kwargs) -> R:
            return (kernel() if may_compile() else plain)(*arguments, **options)

        return call

    return decorate
