"""The one way that kernels are compiled."""

import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, and keep the result on disk where any cache folder is writable.

    Kernels release the GIL, so a busy worker still sends heartbeats. Fast-math stays off because it lets
    the compiler reorder sums. Numba notices edits only in a kernel's own file, so kernels call only
    kernels of the same file.
    """
    try:
        kernel = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        kernel = numba.njit(**_OPTIONS)(function)
    return cast(Callable[P, R], kernel)


def prepare_numba() -> None:
    """What it would do before it loads the first kernel, for a process that has time to spare now."""
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
