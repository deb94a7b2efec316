"""Dask's dashboard, loaded at its first visit. Most runs have no visitor, and Bokeh is slow to import."""

from typing import Any


class LazyDashboard:
    """It stands among the scheduler's web applications, and puts the real one in its place when asked."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        scheduler.http_application.add_application(self)

    def find_handler(self, request: Any, **options: Any) -> Any:
        from distributed.dashboard.scheduler import connect

        site = self._scheduler.http_application
        site.applications.remove(self)
        connect(site, self._scheduler.http_server, self._scheduler)
        return site.find_handler(request, **options)
