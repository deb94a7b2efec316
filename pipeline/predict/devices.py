"""The parts of PyTorch that belong to the whole process: its random state, its threads and its GPU."""

import functools
import hashlib
import itertools
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import torch

from chunkwise.pipeline.core.errors import InputError

_TORCH = threading.RLock()


@contextmanager
def exclusive_torch(*seed: int, device: str = "cpu") -> Iterator[str]:
    """Give one caller at a time a seeded PyTorch, and leave it as it was. Yield the device to use."""
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with (
        _TORCH,
        torch.random.fork_rng([]),
        _on_gpu(number) if device == "cuda" else nullcontext(device) as own,
    ):
        threads = torch.get_num_threads()
        torch.default_generator.manual_seed(number)  # `torch.manual_seed` would also reset every GPU's.
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # Vanishing gradients would slow a recurrence many times over.
        try:
            yield own
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)


@contextmanager
def _on_gpu(seed: int) -> Iterator[str]:
    # cuBLAS reads this when it starts, and is not deterministic without it.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if not torch.cuda.is_available():
        raise InputError(
            "--device cuda: a worker has no GPU that PyTorch can use. Give it one, or leave it out."
        )
    gpu = place_on_this_machine()[0] % torch.cuda.device_count()
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    with (
        torch.cuda.device(gpu),
        torch.random.fork_rng([gpu]),
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
    ):
        torch.cuda.manual_seed(seed)
        torch.use_deterministic_algorithms(True)
        try:
            yield f"cuda:{gpu}"
        finally:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)


@functools.cache
def place_on_this_machine() -> tuple[int, object]:
    """Number the processes that see the same GPUs. Return our number, and the lock that keeps it ours.

    The kernel frees a lock when its holder dies, so a worker's replacement gets that worker's GPU.
    """
    from filelock import FileLock, Timeout

    sharers = f"{os.getuid()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    stem = Path(tempfile.gettempdir()) / f"chunkwise-gpu-{hashlib.sha256(sharers.encode()).hexdigest()[:16]}"
    for number in itertools.count():
        with suppress(Timeout):
            lock = FileLock(f"{stem}-{number}.lock", thread_local=False)
            lock.acquire(blocking=False)
            break
    return number, lock
