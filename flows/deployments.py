"""Deployments of the flows: the ones in prefect.yaml, and users' own schedules."""

from contextlib import suppress
from dataclasses import fields
from importlib import resources
from uuid import UUID

import msgspec
import yaml
from msgspec import Struct, structs
from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.objects import ConcurrencyLimitStrategy, ConcurrencyOptions
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.process import ProcessWorker

from chunkwise.flows import POOL
from chunkwise.flows.automations import Automations, start_watching
from chunkwise.flows.cron import Cron
from chunkwise.flows.drift import drift
from chunkwise.flows.notifications import forget_blocks, stored_block
from chunkwise.flows.score import score
from chunkwise.flows.stack.prefect_api import is_our_server
from chunkwise.flows.train import train
from chunkwise.pipeline.commands.preflight import refuse_to_schedule
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.settings import DriftSettings, Settings


class WorkPool(Struct, frozen=True):
    name: str


class ConcurrencyLimit(Struct, frozen=True):
    limit: int
    collision_strategy: ConcurrencyLimitStrategy


class Deployment(Struct, frozen=True):
    """An entry of prefect.yaml."""

    name: str
    description: str
    entrypoint: str
    work_pool: WorkPool
    concurrency_limit: ConcurrencyLimit
    parameters: dict[str, SettingValue] = msgspec.field(default_factory=dict)
    schedules: tuple[Cron, ...] = ()


_FLOWS = {f"{flow.fn.__module__}.{flow.fn.__name__}": flow for flow in (train, score, drift)}


def shipped() -> dict[str, Deployment]:
    content = yaml.safe_load(resources.files("chunkwise.flows").joinpath("prefect.yaml").read_text())
    return {entry.name: entry for entry in msgspec.convert(content["deployments"], list[Deployment])}


def deploy_shipped() -> None:
    """Create the deployments of prefect.yaml, without their schedules, since nobody has asked for those.

    Leave existing ones alone: the user may have edited them.
    """
    with get_client(sync_client=True) as client:
        for name, entry in shipped().items():
            try:
                client.read_deployment_by_name(f"{_FLOWS[entry.entrypoint].name}/{name}")
            except ObjectNotFound:
                _deploy(structs.replace(entry, schedules=()))


def schedule(settings: Settings | DriftSettings, cron: Cron, pool: str) -> str:
    """Make or replace the schedule for this model's name, and return the deployment's full name."""
    refuse_to_schedule(settings)
    is_drift, model = isinstance(settings, DriftSettings), settings.model_name
    full_name = _full_name(model, is_drift)
    parameters = {
        each.name: getattr(settings, each.name)
        for each in fields(settings)
        if getattr(settings, each.name) != each.default
    }
    block = None
    if settings.notify:
        parameters["notify"], block = stored_block(settings.notify, full_name)
    entry = structs.replace(
        shipped()["traffic" if is_drift else "nightly"],
        name=full_name.partition("/")[2],
        description=f"{'Looks for drift in' if is_drift else 'Retrains'} {model} on a schedule.",
        parameters=parameters,
        schedules=(cron,),
        work_pool=WorkPool(pool),
        concurrency_limit=shipped()["nightly"].concurrency_limit,
    )
    deployment_id = _deploy(entry)
    automations = Automations(full_name, deployment_id)
    automations.remove()
    if block:
        automations.report_missed_runs(model, block, cron.longest_gap())
        automations.report_crashes(model, block)
    if not (pool == POOL and is_our_server()):  # `up` ends its own lost runs when it starts.
        automations.end_lost_runs()
    forget_blocks(full_name, but=parameters.get("notify"))
    start_watching(deployment_id)  # This comes last, so that the server has loaded the automation by now.
    return full_name


def unschedule(name: str, is_drift: bool) -> None:
    full_name = _full_name(name, is_drift)
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(full_name)
        except ObjectNotFound:
            what = "drift schedule" if is_drift else "schedule"
            raise InputError(f"{name} has no {what} on this Prefect server.") from None
        client.delete_deployment(deployment.id)
    Automations(full_name, deployment.id).remove()
    forget_blocks(full_name)


def _full_name(model: str, is_drift: bool) -> str:
    return f"{drift.name}/watch-{model}" if is_drift else f"{train.name}/retrain-{model}"


def _deploy(entry: Deployment) -> UUID:
    flow, pool, limit = _FLOWS[entry.entrypoint], entry.work_pool.name, entry.concurrency_limit
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
        return client.create_deployment(
            client.create_flow_from_name(flow.name),
            name=entry.name,
            description=entry.description,
            entrypoint=entry.entrypoint,
            work_pool_name=pool,
            parameters=entry.parameters,
            parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
            enforce_parameter_schema=True,
            schedules=[DeploymentScheduleCreate(schedule=each.for_prefect()) for each in entry.schedules],
            concurrency_limit=limit.limit,
            concurrency_options=ConcurrencyOptions(collision_strategy=limit.collision_strategy),
        )
