"""Dask's dashboard, behind a login. It loads at the first visit, because Bokeh is slow to import."""

import functools
from typing import Any

from distributed.http.routing import RoutingApplication
from distributed.http.utils import get_handlers
from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from chunkwise.pipeline.cluster.login import DASHBOARD, Login, Reply, Visit


class Dashboard(RoutingApplication):
    """The scheduler must have no routes of its own, since it would try those first."""

    def __init__(self, scheduler: Any, route_modules: list[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._scheduler, self._route_modules, self._login = scheduler, route_modules, Login(DASHBOARD)

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        if reply := self._login.reply_to(Visit(request.path, request.query, request.headers)):
            return self.get_handler_delegate(request, _Replying, {"reply": reply})
        return self._site.find_handler(request, **options)

    @functools.cached_property
    def _site(self) -> RoutingApplication:
        from distributed.dashboard.scheduler import connect

        site = RoutingApplication(get_handlers(self._scheduler, self._route_modules))
        connect(site, self._scheduler.http_server, self._scheduler)
        return site


class _Replying(RequestHandler):
    def initialize(self, reply: Reply) -> None:
        self._reply = reply

    def prepare(self) -> None:
        self.set_status(self._reply.status)
        for name, value in self._reply.headers.items():
            self.set_header(name, value)
        self.finish(self._reply.text)
