"""The front page of `chunkwise up`: each model's status, the buttons to decide on it, and its reports."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import uvicorn
from prefect.client.orchestration import get_client
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from chunkwise.flows.decisions import DECISIONS
from chunkwise.flows.stack.address import running_stack
from chunkwise.flows.stack.logins import guarded
from chunkwise.flows.stack.prefect_api import prefect_api
from chunkwise.flows.stack.status import ModelStatus, Status, read_status, when
from chunkwise.pipeline.cluster.login import Login, is_same, login_link
from chunkwise.pipeline.cluster.services import listen
from chunkwise.pipeline.core.errors import InputError, describe
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.report import charts
from chunkwise.pipeline.gate.report.page import FRONT_PAGE_PORT, templates, with_front_page_here
from chunkwise.pipeline.metrics.standard import AS_DECIMALS, METRIC_NAMES
from chunkwise.pipeline.registry.champions import current_user
from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.registry.version_files import HOLD_ROWS, REPORT, read_validation
from chunkwise.pipeline.registry.versions import Registry

_SERVER = "front-page"
_LINKS = {"prefect_ui": "Prefect", "dask_dashboard": "Dask", "mlflow_ui": "MLflow"}
_HEADERS = {
    # Inside another site's frame, a person could be tricked into pressing a button.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}
_BUTTONS = ("accept", "dismiss", "rollback", "run")
_MOST_NOTICES = 100


class Scores(NamedTuple):
    metric: str
    chart: charts.LineChart
    marks: list[str]  # the standing of each point's version


class Notice(NamedTuple):
    """What became of a button's press."""

    text: str
    is_error: bool = False


class FrontPage:
    def __init__(self) -> None:
        self._template = templates(Path(__file__).parent).get_template("front_page.html.jinja")
        self._form_key = secrets.token_hex(16)  # Another site cannot read the page, so its forms lack this.
        self._notices: dict[str, Notice] = {}  # They stay here, so that no link can put words on the page.

    def routes(self) -> list[Route]:
        return [
            Route("/", self._page),
            Route("/reports/{name}/{version:int}", _report),
            Route("/rows/{name}/{version:int}", _rows),
            Route("/models/{name}/{action}", self._press, methods=["POST"]),
        ]

    def _page(self, request: Request) -> Response:
        stack = running_stack()
        try:
            status = read_status(may_ask_prefect=bool(stack))
        except Exception as error:
            status = Status([], [f"The registry cannot be read. {describe(error)}"])
        addresses = to_plain(stack.addresses) if stack else {}
        content = self._template.render(
            status=status,
            links={title: addresses[key] for key, title in _LINKS.items() if key in addresses},
            notice=self._notices.get(request.query_params.get("notice", "")),
            form_key=self._form_key,
            when=when,
            scores_of=_scores_of,
        )
        return HTMLResponse(content.encode(errors="replace"), headers=_HEADERS)

    def _press(self, request: Request) -> Response:
        name, action, given = request.path_params["name"], request.path_params["action"], request.query_params
        if action not in _BUTTONS:
            return PlainTextResponse("There is no such button.", HTTPStatus.NOT_FOUND, _HEADERS)
        if not is_same(given.get("key", ""), self._form_key):
            return PlainTextResponse(
                "Reload the front page, and press the button there.", HTTPStatus.FORBIDDEN, _HEADERS
            )
        try:
            if action == "run":
                notice = Notice(_run_now(name))
            else:
                who = f"{current_user()} on the front page"
                notice = Notice(DECISIONS[action](Registry(), name, who, given.get("seen", "")).message)
        except Exception as error:
            notice = Notice(describe(error), is_error=True)
        key = secrets.token_hex(8)
        self._notices = dict([*self._notices.items(), (key, notice)][-_MOST_NOTICES:])
        return RedirectResponse(f"/?notice={key}", HTTPStatus.SEE_OTHER, _HEADERS)


@contextmanager
def serving_front_page() -> Iterator[str]:
    """Yield the link to it. It answers while the other servers are still starting."""
    app = guarded(Starlette(routes=FrontPage().routes()), Login(_SERVER).reply_to)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with listen(FRONT_PAGE_PORT) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield login_link(f"http://127.0.0.1:{listener.getsockname()[1]}/", _SERVER)
        finally:
            server.should_exit = True
            thread.join(1)


def _run_now(name: str) -> str:
    [model] = read_status(name).models
    if not model.schedule:
        raise InputError(f"{name} has no schedule to run. Make one with `chunkwise schedule`.")
    if model.is_running:
        raise InputError(f"A run of {name} is under way already.")
    with prefect_api(), get_client(sync_client=True) as client:
        client.create_flow_run_from_deployment(model.schedule)
    return f"A run of {name} is starting."


def _report(request: Request) -> Response:
    try:
        return HTMLResponse(with_front_page_here(_file(request, REPORT).read_bytes()), headers=_HEADERS)
    except (InputError, OSError) as error:
        return PlainTextResponse(describe(error), HTTPStatus.NOT_FOUND, _HEADERS)


def _rows(request: Request) -> Response:
    try:
        if (path := _file(request, HOLD_ROWS)).exists():
            name = "{name}-{version}-hold.csv".format(**request.path_params)
            return FileResponse(path, headers=_HEADERS, media_type="text/csv", filename=name)
        cause = "This version has no rows to download."
    except (InputError, OSError) as error:
        cause = describe(error)
    return PlainTextResponse(cause, HTTPStatus.NOT_FOUND, _HEADERS)


def _file(request: Request, name: str) -> Path:
    registry = quick_registry()
    version = registry.find("{name}/{version}".format(**request.path_params))
    return registry.fetch(version, name, may_change=True)


def _scores_of(model: ModelStatus) -> Scores | None:
    """Chart the score by which the gate has judged the newest version."""
    if not (scored := [each for each in model.versions if each.test]):
        return None
    registry, metric = quick_registry(), "accuracy"
    with suppress(InputError):  # The rest of the page is worth showing all the same.
        metric = read_validation(
            registry, registry.find(f"{model.name}/{scored[-1].version}"), Assessment
        ).metric
    scored = [each for each in scored if each.test.get(metric) is not None]
    points = [(each.version, each.test[metric] or 0.0) for each in scored]
    if not points:
        return None
    chart = charts.line_chart({METRIC_NAMES[metric]: points}, "g", "g" if metric in AS_DECIMALS else "%", 1)
    chart = chart._replace(x_ticks=[tick for tick in chart.x_ticks if tick[1] != "0"])
    return Scores(metric, chart, [each.standing for each in scored])
