"""A Prefect flow whose parameters are the fields of a settings class, and which brings its own servers."""

import inspect
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from inspect import Parameter
from pathlib import Path
from typing import Any, TypeVar, cast

from distributed import Client
from msgspec import Struct
from prefect import Flow, State
from prefect.blocks.system import Secret
from prefect.exceptions import FailedRun, MissingResult
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from chunkwise.flows import FLOW_PREFIX, notifications
from chunkwise.flows.stack import hosting
from chunkwise.pipeline.core.errors import HeldError, InputError, PublicJson, describe, redact
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.core.setting_fields import Setting
from chunkwise.pipeline.data.fetch.frames import frame_as_files, is_frame
from chunkwise.pipeline.data.fetch.proxies import prepare_proxies
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import FlowSettings, RunSettings
from chunkwise.pipeline.store.pruning import prune
from chunkwise.tasks.step import log_to_prefect

log = logging.getLogger(__name__)

S = TypeVar("S", bound=FlowSettings)


class SettingsFlow(Flow[..., Any]):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """A direct call comes through here. A deployment's run does not: it has a server already."""
        engine_options = {name: options.pop(name) for name in ("return_state", "wait_for") if name in options}
        kind: type[FlowSettings] = self.fn.settings_class  # type: ignore[attr-defined]
        required = [each.name for each in kind.declared() if each.is_required]
        values = dict(zip(required, arguments, strict=False))
        if len(arguments) > len(required) or values.keys() & options.keys():
            raise InputError(f"Give {', '.join(required)} first, once, and every other setting by name.")
        values |= options
        client = _dask_client(values) if issubclass(kind, RunSettings) else None
        with ExitStack() as stack:
            for name in ("source", "test", "reference"):
                if is_frame(values.get(name)):
                    values[name] = stack.enter_context(frame_as_files(values[name], "dataframe"))
            stack.enter_context(hosting.hosted(kind.from_values(values, Path.cwd()), client))
            return self.run_hosted(**engine_options)

    def run_hosted(self, **engine_options: Any) -> Any:
        """Run inside `hosting.hosted`, with the settings that it was given."""
        host = hosting.current_host.get()
        assert host
        try:
            return super().__call__(**vars(host.settings), **engine_options)
        except (MissingResult, FailedRun):
            # If the server's last answer is lost, Prefect asks again, and gets the state without its data.
            if host.outcome is None:
                raise
            if isinstance(host.outcome, HeldError):
                raise host.outcome from None
            return host.outcome

    def serialize_parameters(self, parameters: PublicJson) -> PublicJson:
        """Prefect records the parameters, so URLs lose their credentials first."""
        shown = {
            name: redact(value) if isinstance(value, str) else value for name, value in parameters.items()
        }
        if isinstance(target := parameters.get("notify"), str):
            shown["notify"] = notifications.shown(target)
        return super().serialize_parameters(shown)


def settings_flow(verb: str, kind: type[FlowSettings]) -> Callable[[Callable[..., Any]], SettingsFlow]:
    def run_name() -> str:
        return f"{kind.model_name_in(flow_run.get_parameters())}-{verb}-{datetime.now(UTC):%F-%H%M}"

    def decorate(function: Callable[..., Any]) -> SettingsFlow:
        parameters = list(map(_parameter_of, kind.declared()))
        described = [f"    {each.name}: {each.help}" for each in kind.declared()]
        description = inspect.getdoc(function) or ""
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.settings_class = kind  # type: ignore[attr-defined]
        function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        function.__doc__ = "\n".join([description, "", "Args:", *described])
        # The settings class checks the values, with better messages.
        return SettingsFlow(
            function,
            name=FLOW_PREFIX + verb,
            flow_run_name=run_name,
            description=description,
            validate_parameters=False,
            persist_result=False,
        )

    return decorate


def _parameter_of(setting: Setting) -> Parameter:
    kind = Parameter.POSITIONAL_OR_KEYWORD if setting.is_required else Parameter.KEYWORD_ONLY
    default = Parameter.empty if setting.is_required else setting.default
    return Parameter(setting.name, kind, default=default, annotation=setting.annotation)


@contextmanager
def open_run(kind: type[S], /, **values: Any) -> Iterator[Run[S]]:
    """A direct call has its settings and its host already. A deployment's run has only the `values`."""
    log_to_prefect()
    host = hosting.current_host.get()
    defaults = {each.name: each.default for each in kind.declared()}  # Prefect has filled these in.
    given = {name: value for name, value in values.items() if name not in defaults or value != defaults[name]}
    with (
        notifications.notifying_of_failure(values.get("notify"), kind.model_name_in(values)),
        ExitStack() as stack,
    ):
        settings = cast(S, host.settings) if host else kind.from_values(given, Path.cwd())
        if settings.secret:
            stack.enter_context(_environment_from(settings.secret))
        host = host or stack.enter_context(closing(hosting.Host(settings)))
        host.start_cluster()
        run = Run(settings, host.store, host.cluster)
        host.flow_runs[flow_run.get_id()] = run.seconds
        try:
            yield run
        finally:
            run.seconds["total"] = time.perf_counter() - host.began
            _prune_after_run(host.store.root)


def ended(run: Run[Any], result: Struct, message: str, held_as: str | None = None) -> State[Any]:
    """Return a flow's last state. `held_as` names it if a person is to look at the result."""
    seconds = {step: round(own, 3) for step, own in run.seconds.items()}
    public = {**to_plain(result), "seconds": seconds}
    outcome = HeldError(public) if held_as else public
    if host := hosting.current_host.get():
        host.outcome = outcome
    if held_as:
        return Failed(name=held_as, message=message, data=outcome)
    return Completed(message=message, data=outcome)


def _prune_after_run(root: str) -> None:
    """Prune after a failure too, or a source that is broken every night would fill the disk."""
    if not isinstance(sys.exception(), KeyboardInterrupt):
        try:
            prune(root)
        except Exception as error:
            log.warning("Could not prune the work folder: %s", describe(error))


def _dask_client(values: dict[str, object]) -> Client | None:
    """Return the client given as `scheduler`, or else Dask's current one. Put its address into `values`."""
    client = values.get("scheduler")
    if client is None and not values.get("workers"):
        try:
            client = Client.current()
        except ValueError:
            return None
    if not isinstance(client, Client):
        return None
    if client.scheduler is None or client.status != "running":
        raise InputError("The Dask client is closed. Connect a new one.")
    values["scheduler"] = client.scheduler.address
    return client


@contextmanager
def _environment_from(secret: str) -> Iterator[None]:
    try:
        block: Any = Secret.load(secret)
    except ValueError as error:
        raise InputError(
            f"--secret {secret}: this Prefect server has no Secret block of that name."
        ) from error
    variables = block.get()
    if not isinstance(variables, dict) or not all(isinstance(value, str) for value in variables.values()):
        raise InputError(f'--secret {secret} must hold a JSON object such as {{"VARIABLE": "value"}}.')
    before = {name: os.environ.get(name) for name in (*variables, "no_proxy", "NO_PROXY")}
    os.environ.update(variables)
    try:
        prepare_proxies()  # The secret may name a proxy.
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
