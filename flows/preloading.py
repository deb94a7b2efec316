"""The imports and the setup that a run needs, done ahead of it."""

import importlib
from contextlib import suppress

from chunkwise.pipeline.registry.connection import import_mlflow

_FOR_EVERY_RUN = ("chunkwise.flows.train", "prefect.flow_engine", "distributed")
_FOR_MOST_RUNS = (
    *("chunkwise.flows.score", "chunkwise.flows.stack.hosting", "chunkwise.pipeline.data.fetch.downloads"),
    *("chunkwise.pipeline.cluster.dask_executor", "chunkwise.pipeline.cluster.warm_worker"),
)
# The libraries import these in the middle of a run. Another version may have moved them.
_LATE = (
    *("anyio._backends._asyncio", "prefect.utilities.visualization", "sqlalchemy.dialects.sqlite"),
    *("alembic.command", "mlflow.store.model_registry.sqlalchemy_workspace_store"),
    "mlflow.store.tracking.sqlalchemy_workspace_store",
)


def preload_for_a_run(needs_kernels: bool = True) -> None:
    for module in _FOR_EVERY_RUN:
        importlib.import_module(module)
    import_mlflow()
    if needs_kernels:
        importlib.import_module("chunkwise.pipeline.core.jit").prepare_numba()


def preload_everything() -> None:
    """For a process that many runs are forked from. It must start no thread and open no connection."""
    preload_for_a_run()
    for module in _FOR_MOST_RUNS:
        importlib.import_module(module)
    for module in _LATE:
        with suppress(ImportError):
            importlib.import_module(module)
    from chunkwise.pipeline.gate.report.page import templates
    from chunkwise.pipeline.registry.export.light_install import wheel

    wheel()
    for name in templates().list_templates(["jinja"]):
        templates().get_template(name)
