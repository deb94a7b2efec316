"""Imported by the process that local workers are forked from, so that each starts ready for work."""

import importlib

from chunkwise.pipeline.environment import collect_garbage_rarely, starting_up

_OURS = ("features.fields", "search.trials", "cluster.worker_task")

collect_garbage_rarely()
with starting_up():
    for _name in _OURS:
        importlib.import_module(f"chunkwise.pipeline.{_name}")
    importlib.import_module("chunkwise.pipeline.jit").prepare_numba()
