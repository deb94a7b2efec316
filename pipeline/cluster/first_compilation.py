"""After an install no kernel is compiled yet, and a run would compile them one after the other."""

import os
from pathlib import Path
from pkgutil import resolve_name


def rehearse_if_new(scratch: str) -> None:
    """It runs in a fork that is made like a local worker, and ends with the cluster."""
    from chunkwise.pipeline.jit import has_empty_cache

    if has_empty_cache():
        rehearse = resolve_name("chunkwise.pipeline.rehearsal:rehearse")
        rehearse(Path(scratch, "two-labels"), 2)
        os.nice(5)  # More labels have kernels of their own, which this run may not need.
        rehearse(Path(scratch, "three-labels"), 3)
