"""`chunkwise up`: Prefect with a worker, a standing Dask cluster and MLflow's UI, all on loopback."""

import importlib.util
import logging
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx

from chunkwise.flows import POOL
from chunkwise.flows.prefect_server import own_prefect_environment, start_prefect_server
from chunkwise.flows.stack_address import only_stack
from chunkwise.pipeline.cluster import services
from chunkwise.pipeline.cluster.local_cluster import default_workers, start_local_cluster
from chunkwise.pipeline.cluster.services import Service
from chunkwise.pipeline.environment import home, home_folder
from chunkwise.pipeline.errors import ChunkwiseError, redact
from chunkwise.pipeline.registry import connection

log = logging.getLogger(__name__)

MLFLOW_PORT = 5000


def run_stack(port: int, workers: int | None, on_ready: Callable[[dict[str, str]], None]) -> None:
    """Run the local stack until it is interrupted, or until one of its parts ends."""
    with only_stack() as publish, ExitStack() as stack:
        parts: list[Service] = []

        def keep(service: Service) -> Service:
            parts.append(service)
            stack.callback(service.stop)
            return service

        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="dask-", dir=home_folder("stack")))
        )
        server = keep(start_prefect_server(port))
        cluster = keep(
            start_local_cluster(workers or default_workers(), scratch, home_folder("logs") / "dask.log")
        )
        mlflow_ui, mlflow_address = _start_mlflow_ui()
        if mlflow_ui:
            keep(mlflow_ui)
        prefect = server.wait_until_ready()
        _prepare_prefect(prefect["api"])
        addresses = {
            "prefect_ui": prefect["ui"],
            "prefect_api": prefect["api"],
            "dask_dashboard": cluster.wait_until_ready()["dashboard"],
            "scheduler": cluster.wait_until_ready()["scheduler"],
            **({"mlflow_ui": mlflow_address} if mlflow_address else {}),
        }
        publish(addresses)  # This comes before the worker starts, so that its first run finds the cluster.
        keep(_start_worker(prefect["api"]))
        if mlflow_ui and mlflow_address:
            _wait_for_answer(mlflow_address, mlflow_ui)
        on_ready(addresses)
        while not (ended := [part for part in parts if not part.is_running()]):
            time.sleep(0.5)
        raise ChunkwiseError(f"{ended[0].title} ended, so the stack was stopped. See {ended[0].log}.")


def _prepare_prefect(api: str) -> None:
    """Create the deployments. Mark the runs that died with the last stack as crashed, to free their slots."""
    from prefect import get_client
    from prefect.client.schemas import filters
    from prefect.client.schemas.objects import StateType
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
    from prefect.states import Crashed

    from chunkwise.flows.deployments import deploy_shipped

    if theirs := get_current_settings().api.url:
        log.warning("Your Prefect settings name %s, so `train` and `schedule` will go there.", redact(theirs))
    unfinished = filters.FlowRunFilterStateType(
        any_=[StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    )
    with temporary_settings({PREFECT_API_URL: api}), get_client(sync_client=True) as client:
        deploy_shipped()
        for flow_run in client.read_flow_runs(
            flow_run_filter=filters.FlowRunFilter(state=filters.FlowRunFilterState(type=unfinished)),
            work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[POOL])),
        ):
            client.set_flow_run_state(flow_run.id, Crashed(message="The stack was stopped during this run."))


def _start_worker(api: str) -> Service:
    arguments = [
        "prefect",
        "worker",
        "start",
        "--pool",
        POOL,
        "--type",
        "process",
        "--install-policy",
        "never",
    ]
    environment = own_prefect_environment() | {
        "PREFECT_API_URL": api,
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        "CHUNKWISE_HOME": str(home()),  # absolute, because runs start in other folders
    }
    return Service(
        "The Prefect worker",
        services.__name__,
        arguments,
        home_folder("logs") / "prefect-worker.log",
        environment,
    )


def _start_mlflow_ui() -> tuple[Service | None, str | None]:
    if (theirs := connection.own_server()) and theirs.startswith("http"):
        return None, redact(theirs)
    mlflow = importlib.util.find_spec("mlflow")
    if not (
        mlflow and mlflow.origin and (Path(mlflow.origin).parent / "server/js/build/index.html").exists()
    ):
        log.info('MLflow\'s UI is not installed. In the checkout, pip install ".[ui]" adds it.')
        return None, None
    connection.connect()  # This creates the database safely, before MLflow's server can try.
    with services.listen(MLFLOW_PORT) as probe:
        port = probe.getsockname()[1]
    arguments = ["mlflow", "server", "--backend-store-uri", connection.tracking_uri(), "--workers", "1"]
    arguments += ["--host", "127.0.0.1", "--port", str(port), "--no-serve-artifacts"]
    arguments += ["--default-artifact-root", str(connection.artifact_location(""))]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}  # several idle processes
    service = Service(
        "MLflow's UI", services.__name__, arguments, home_folder("logs") / "mlflow.log", environment
    )
    return service, f"http://127.0.0.1:{port}"


def _wait_for_answer(address: str, service: Service) -> None:
    deadline = time.monotonic() + services.START_SECONDS
    while service.is_running() and time.monotonic() < deadline:
        try:
            httpx.get(f"{address}/health", trust_env=False)
            return
        except httpx.HTTPError:
            time.sleep(0.2)
