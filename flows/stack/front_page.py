"""The front page of `chunkwise up`: each model's status, with links to the reports and the other servers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from chunkwise.flows.stack.address import running_stack
from chunkwise.flows.stack.logins import guarded
from chunkwise.flows.stack.status import ModelStatus, Status, read_status, when
from chunkwise.pipeline.cluster.login import Login, login_link
from chunkwise.pipeline.cluster.services import listen
from chunkwise.pipeline.core.errors import InputError, describe
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.gate.report import charts
from chunkwise.pipeline.gate.report.page import templates
from chunkwise.pipeline.metrics.standard import METRIC_NAMES
from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.registry.version_files import REPORT

PORT = 4100
_SERVER = "front-page"
_LINKS = {"prefect_ui": "Prefect", "dask_dashboard": "Dask", "mlflow_ui": "MLflow"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}


class Scores(NamedTuple):
    metric: str
    chart: charts.LineChart


@contextmanager
def serving_front_page() -> Iterator[str]:
    """Yield the link to it. It answers while the other servers are still starting."""
    template = templates(Path(__file__).parent).get_template("front_page.html.jinja")

    def page(request: Request) -> Response:
        stack = running_stack()
        try:
            status = read_status(may_ask_prefect=bool(stack))
        except Exception as error:
            status = Status([], [f"The registry cannot be read. {describe(error)}"])
        addresses = to_plain(stack.addresses) if stack else {}
        links = {title: addresses[key] for key, title in _LINKS.items() if key in addresses}
        content = template.render(status=status, links=links, when=when, scores_of=_scores_of)
        return HTMLResponse(content.encode(errors="replace"), headers=_HEADERS)

    routes = [Route("/", page), Route("/reports/{name}/{version:int}", _report)]
    app = guarded(Starlette(routes=routes), Login(_SERVER).reply_to)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with listen(PORT) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield login_link(f"http://127.0.0.1:{listener.getsockname()[1]}/", _SERVER)
        finally:
            server.should_exit = True
            thread.join(1)


def _report(request: Request) -> Response:
    registry = quick_registry()
    try:
        version = registry.find("{name}/{version}".format(**request.path_params))
        return HTMLResponse(registry.fetch(version, REPORT, may_change=True).read_bytes(), headers=_HEADERS)
    except (InputError, OSError) as error:
        return PlainTextResponse(describe(error), 404, _HEADERS)


def _scores_of(model: ModelStatus) -> Scores | None:
    """Accuracy says little where labels are several a row, or where one of two is rare."""
    if not (scored := [each for each in model.versions if each.test]):
        return None
    newest = scored[-1].test
    metric = next(each for each in ("micro_f1", "auc", "accuracy") if newest.get(each) is not None)
    points = [(each.version, value) for each in scored if (value := each.test.get(metric)) is not None]
    chart = charts.line_chart({METRIC_NAMES[metric]: points}, "g", "g" if metric == "auc" else "%", 1)
    return Scores(metric, chart._replace(x_ticks=[tick for tick in chart.x_ticks if tick[1] != "0"]))
