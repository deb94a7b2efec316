"""Compiling kernels with Numba, and the few processor instructions that Numba lacks.

Only kernels can call those instructions, and only on contiguous arrays. Numba's cache does not notice an
edit to this file, so remove the `__pycache__` folders after one.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, ParamSpec, TypeVar, cast

import numba.extending
from filelock import FileLock
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from chunkwise.pipeline.core.fast_paths import note_loaded_kernel

P = ParamSpec("P")
R = TypeVar("R")

LINE = 16  # four-byte entries in a cache line
AHEAD = 48  # how many turns of a simple loop go by while memory is fetched
WINDOW = 64  # bytes that `bytes_within` looks at

intrinsic: Any = numba.extending.intrinsic
_BIT, _BYTE, _WORD = ir.IntType(1), ir.IntType(8), ir.IntType(64)
_TURN_SECONDS = 20


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, and keep the result on disk where any cache folder is writable.

    Kernels release the GIL, so a busy worker still sends heartbeats. Fast-math stays off because it lets
    the compiler reorder sums. Numba notices edits only in a kernel's own file, so kernels call only
    kernels of the same file.
    """
    njit = functools.partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        kernel: Any = njit(cache=True)(function)
    except RuntimeError:  # No cache folder is writable.
        return cast(Callable[P, R], njit()(function))
    if kernel is not function:  # NUMBA_DISABLE_JIT leaves it as it is.
        kernel.compile = functools.partial(_compile_in_turn, kernel, kernel.compile)
    return cast(Callable[P, R], kernel)


def _compile_in_turn(kernel: Any, load_or_compile: Callable[[Any], Any], signature: Any) -> Any:
    """Of the processes that need a kernel at once, one compiles it and the others then load it.

    Numba's cache has no lock, so two that store a kernel at once could mix up its variants. Numba's own lock
    comes first, or two threads could each wait for the other.
    """
    lock = FileLock(f"{kernel.stats.cache_path}/{kernel.__module__}.{kernel.__name__}.lock", _TURN_SECONDS)
    with global_compiler_lock, ExitStack() as turn:
        with suppress(OSError, NotImplementedError):  # The wait has timed out, or files have no locks here.
            turn.enter_context(lock)
        note_loaded_kernel()
        return load_or_compile(signature)


class _Call:
    """What Numba hands to the code generator of an intrinsic whose arguments begin with (array, index)."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.array = context.make_array(signature.args[0])(context, builder, arguments[0])
        self.index = context.cast(builder, arguments[1], signature.args[1], numba.intp)
        self.address = builder.bitcast(builder.gep(self.array.data, [self.index]), _BYTE.as_pointer())

    def load(self, kind: Any, size: int) -> Any:
        """Load `size` bytes from an array of bytes. Those beyond its end read as zeros."""
        builder = self.builder
        value, left = cgutils.alloca_once(builder, kind), builder.sub(self.array.nitems, self.index)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(size)), likely=True) as (whole, cut):
            with whole:
                builder.store(builder.load(builder.bitcast(self.address, kind.as_pointer()), align=1), value)
            with cut:
                padded = cgutils.alloca_once(builder, kind)
                builder.store(kind(None), padded)
                left = builder.select(builder.icmp_signed(">", left, left.type(0)), left, left.type(0))
                cgutils.raw_memcpy(builder, padded, self.address, left, 1)
                builder.store(builder.load(padded), value)
        return builder.load(value)


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(*arguments: Any) -> None:
        call, flag = _Call(*arguments), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [call.address.type, flag, flag, flag])
        function = call.builder.module.declare_intrinsic("llvm.prefetch", [call.address.type], kind)
        call.builder.call(function, [call.address, flag(0), flag(3), flag(1)])  # Read data and keep it.

    return numba.void(array, index), emit


def _eight_bytes(typing: Any, array: Any, index: Any) -> Any:
    return numba.uint64(array, index), lambda *arguments: _Call(*arguments).load(_WORD, 8)


def _bytes_within(typing: Any, array: Any, index: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, everywhere = ir.VectorType(_BYTE, WINDOW), ir.VectorType(ir.IntType(32), WINDOW)(None)
        window = _Call(context, builder, signature, arguments).load(kind, WINDOW)
        low, high = (
            builder.shuffle_vector(builder.insert_element(kind(None), byte, _WORD(0)), kind(None), everywhere)
            for byte in arguments[2:]
        )
        return builder.bitcast(
            builder.icmp_unsigned("<=", builder.sub(window, low), builder.sub(high, low)), _WORD
        )

    return numba.uint64(array, index, numba.uint8, numba.uint8), emit


def _trailing_zeros(typing: Any, bits: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, values: builder.cttz(values[0], _BIT(0))


def _count_ones(typing: Any, bits: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


def _select_without_branch(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return first(numba.boolean, first, first), emit


# Begins to fetch `array.flat[index]`. Any index is harmless.
prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
# `array[index : index + 8]` as a little-endian number.
eight_bytes: Callable[[Any, Any], Any] = intrinsic(_eight_bytes)
# Bit i tells whether `low <= array[index + i] <= high`.
bytes_within: Callable[[Any, Any, int, int], Any] = intrinsic(_bytes_within)
trailing_zeros: Callable[[Any], int] = intrinsic(_trailing_zeros)  # It gives 64 for 0.
count_ones: Callable[[Any], int] = intrinsic(_count_ones)
# `first if condition else second`, without a branch.
select_without_branch: Callable[[Any, R, R], R] = intrinsic(_select_without_branch)
