"""Imported by the process that local workers are forked from, so that each starts ready for work."""

import importlib
from pathlib import Path

from chunkwise.pipeline.core.environment import code_version, collect_garbage_rarely, hiding, starting_up

_PIPELINE = Path(__file__).parents[1]
_LIBRARIES = ("joblib", "numpy.ma", "pyarrow.csv")
_OURS = (
    *(
        "cluster.worker_task",
        "cluster.worker_checks",
        "data.formats.large_csv",
        "data.rows.reading",
        "kinds.folding",
    ),
    *("features.fields", "features.words", "models.linear.model", "search.trials", "gate.testing"),
)
# The plain code imports its compiled twins only on first use.
_TWINS = [
    ".".join(path.relative_to(_PIPELINE).with_suffix("").parts) for path in _PIPELINE.glob("*/*_kernels.py")
]

collect_garbage_rarely()
with starting_up(), hiding("httpx._main"):
    for _name in _LIBRARIES:
        importlib.import_module(_name)
    for _name in (*_OURS, *sorted(_TWINS)):
        importlib.import_module(f"chunkwise.pipeline.{_name}")
    with hiding("scipy.linalg.cython_blas"):  # No kernel may call BLAS anyway, because it reorders sums.
        importlib.import_module("numba.np.arraymath")
    importlib.import_module("chunkwise.pipeline.core.jit").load_compiled_kernels()
    code_version()
