"""`chunkwise up`: a front page, Prefect with a worker, a Dask cluster and MLflow's UI, all on loopback."""

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.settings import get_current_settings
from prefect.states import Crashed

from chunkwise.flows import POOL
from chunkwise.flows.automations import start_watching
from chunkwise.flows.deployments import deploy_shipped
from chunkwise.flows.stack.address import Addresses, only_stack
from chunkwise.flows.stack.front_page import serving_front_page
from chunkwise.flows.stack.logins import auth_string
from chunkwise.flows.stack.mlflow_ui import start_mlflow_ui
from chunkwise.flows.stack.prefect_api import using_our_server
from chunkwise.flows.stack.prefect_database import settle
from chunkwise.flows.stack.prefect_server import own_prefect_environment, start_prefect_server
from chunkwise.pipeline.cluster.connection import start_local_cluster
from chunkwise.pipeline.cluster.services import Service
from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.core.errors import ChunkwiseError, redact
from chunkwise.pipeline.data.fetch.proxies import prepare_proxies
from chunkwise.pipeline.registry import connection

log = logging.getLogger(__name__)


def run_stack(
    port: int,
    workers: int | None,
    on_front_page: Callable[[str], None],
    on_ready: Callable[[Addresses], None],
) -> None:
    """Run the local stack until it is interrupted, or until one of its parts ends."""
    prepare_proxies()
    with only_stack() as publish, ExitStack() as stack:
        parts: list[Service] = []

        def keep(service: Service) -> Service:
            parts.append(service)
            stack.callback(service.stop)
            return service

        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="dask-", dir=home_folder("stack")))
        )
        stack.callback(settle)
        server = keep(start_prefect_server(port))
        cluster = keep(start_local_cluster(workers, scratch, home_folder("logs") / "dask.log"))
        mlflow = None
        if (theirs := connection.own_server()) and theirs.startswith("http"):
            mlflow = redact(theirs)
        elif mlflow_ui := start_mlflow_ui():
            mlflow = keep(mlflow_ui).wait_until_ready()["ui"]
        front_page = stack.enter_context(serving_front_page())
        on_front_page(front_page)
        prefect = server.wait_until_ready()
        _prepare_prefect(prefect["api"])
        addresses = Addresses(
            front_page=front_page,
            prefect_ui=prefect["ui"],
            prefect_api=prefect["api"],
            dask_dashboard=cluster.wait_until_ready()["dashboard"],
            scheduler=cluster.wait_until_ready()["scheduler"],
            mlflow_ui=mlflow,
        )
        publish(addresses)  # This comes before the worker starts, so that its first run finds the cluster.
        keep(_start_worker(prefect["api"]))
        on_ready(addresses)
        while not (ended := [part for part in parts if not part.is_running()]):
            time.sleep(0.5)
        raise ChunkwiseError(f"{ended[0].title} ended, so the stack was stopped. See {ended[0].log}.")


def _prepare_prefect(api: str) -> None:
    """Create the deployments. Mark the runs that died with the last stack as crashed, to free their slots."""
    if (theirs := get_current_settings().api.url) and theirs != api:
        log.warning("Your Prefect settings name %s, so `train` and `schedule` will go there.", redact(theirs))
    unfinished = filters.FlowRunFilterStateType(
        any_=[StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    )
    with using_our_server(api, auth_string()), get_client(sync_client=True) as client:
        deploy_shipped()
        # If the embedded server made a schedule, it ended before it could start to watch.
        for deployment in client.read_deployments():
            if deployment.schedules:
                start_watching(deployment.id)
        for flow_run in client.read_flow_runs(
            flow_run_filter=filters.FlowRunFilter(state=filters.FlowRunFilterState(type=unfinished)),
            work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[POOL])),
        ):
            client.set_flow_run_state(flow_run.id, Crashed(message="The stack was stopped during this run."))


def _start_worker(api: str) -> Service:
    arguments = ["worker", "start", "--pool", POOL, "--type", "process", "--install-policy", "never"]
    environment = own_prefect_environment() | {"PREFECT_API_URL": api, "PREFECT_WORKER_QUERY_SECONDS": "2"}
    worker_log = home_folder("logs") / "prefect-worker.log"
    return Service("The Prefect worker", "prefect", arguments, worker_log, environment)
