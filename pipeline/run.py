"""What the steps of one run share."""

from contextlib import AbstractContextManager
from typing import Generic, Protocol, TypeVar

from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.settings import FlowSettings
from chunkwise.pipeline.store.outputs import Store

S_co = TypeVar("S_co", bound=FlowSettings, covariant=True)


class Workers(Protocol):
    def step(self, name: str) -> AbstractContextManager[Executor]: ...


class Run(Generic[S_co]):
    """This is not a dataclass, because Prefect would search through a dataclass and copy it."""

    def __init__(self, settings: S_co, store: Store, workers: Workers) -> None:
        self.settings, self.store, self.workers = settings, store, workers
        self.name = settings.run_name
        self.registry = Registry()
        self.seconds: dict[str, float] = {}
