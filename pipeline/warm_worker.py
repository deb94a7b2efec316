"""Imported by the process that local workers are forked from, so that each starts ready for work."""

import gc
import importlib

from chunkwise.pipeline.environment import collect_garbage_rarely

collect_garbage_rarely()
_OURS = (
    "features.table_blocks",
    "features.tokens",
    "models.linear",
    "training.fitting",
    "training.worker_task",
)
for _module in ("pandas", *(f"chunkwise.pipeline.{name}" for name in _OURS)):  # Dask asks for pandas' version
    importlib.import_module(_module)
importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
gc.freeze()  # or each collection would copy the pages that the workers share
