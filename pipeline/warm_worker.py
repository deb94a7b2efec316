"""Imported by the process that local workers are forked from, so that each starts ready for work."""

import gc
import importlib

from chunkwise.pipeline.compiled import prepare_numba
from chunkwise.pipeline.environment import collect_garbage_rarely

collect_garbage_rarely()
_OURS = (
    "features.table_blocks",
    "features.tokens",
    "models.linear",
    "training.fitting",
    "training.worker_task",
)
for _name in _OURS:
    importlib.import_module(f"chunkwise.pipeline.{_name}")
prepare_numba()
gc.freeze()  # or each collection would copy the pages that the workers share
