"""The process of a local Dask cluster: the scheduler, its dashboard, and a child for each worker."""

import asyncio
import multiprocessing.forkserver
import sys
from typing import Any

import dask.config
from distributed import LocalCluster
from distributed.dashboard.scheduler import connect
from distributed.http.routing import RoutingApplication
from distributed.http.utils import get_handlers
from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from chunkwise.pipeline.cluster.login import DASHBOARD, Login, Reply, Visit, dask_security, login_link
from chunkwise.pipeline.cluster.services import announce


async def _serve(workers: int, scratch: str) -> None:
    if sys.platform == "linux":  # A fork server imports once for all workers. Elsewhere forks are not safe.
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
        multiprocessing.set_forkserver_preload(["distributed", "chunkwise.pipeline.worker_start"])
        multiprocessing.forkserver.ensure_running()  # Otherwise Dask would replace that list.
    # Dask's pages have no login. So it serves none, and our dashboard takes over the scheduler's.
    route_modules = dask.config.get("distributed.scheduler.http.routes")
    dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []})
    cluster = await LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        security=dask_security(),
        dashboard_address="127.0.0.1:8787",  # Dask takes a free port if this one is in use
        local_directory=scratch,
        scheduler_kwargs={"local_directory": scratch, "dashboard": False},
        asynchronous=True,
    )
    assert cluster.scheduler
    cluster.scheduler.http_application.add_application(_Dashboard(cluster.scheduler, route_modules))
    announce(scheduler=cluster.scheduler_address, dashboard=login_link(cluster.dashboard_link, DASHBOARD))
    await asyncio.Event().wait()


class _Dashboard(RoutingApplication):
    """Dask's pages, behind a login."""

    def __init__(self, scheduler: Any, route_modules: list[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._login = Login(DASHBOARD)
        self._pages = RoutingApplication(get_handlers(scheduler, route_modules))
        connect(self._pages, scheduler.http_server, scheduler)

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        if reply := self._login.reply_to(Visit(request.path, request.query, request.headers)):
            return self.get_handler_delegate(request, _Replying, {"reply": reply})
        return self._pages.find_handler(request, **options)


class _Replying(RequestHandler):
    def initialize(self, reply: Reply) -> None:
        self._reply = reply

    def prepare(self) -> None:
        self.set_status(self._reply.status)
        for name, value in self._reply.headers.items():
            self.set_header(name, value)
        self.finish(self._reply.text)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), sys.argv[2]))
