"""Keeps the served model in step with the registry, or with a folder that is replaced."""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chunkwise.pipeline.core.errors import describe
from chunkwise.pipeline.predict import DESCRIPTION
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry.loading import load_model, names_a_folder
from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.serving.batching import Batcher
from chunkwise.pipeline.serving.settings import ServerSettings

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
_RETRY_SECONDS = 3  # after a version has failed to load
_SILENT_SECONDS = 10  # A look that takes longer counts as a problem, because it may hang for minutes.


class _Wanted(NamedTuple):
    identity: object  # It changes whenever the model does.
    title: str
    load: Callable[[], Classifier]


class Follower:
    """A new version takes over once it has loaded and answered. Requests under way finish on the old one."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._registry = settings, quick_registry()
        self._is_folder = names_a_folder(settings.model)
        wanted = self._wanted()
        self.current, self._identity = Batcher(wanted.load()), wanted.identity
        self._problem: str | None = None
        self._failed: tuple[object, float] = (None, 0)  # what did not load, and when to try it again
        self._looked = time.monotonic()

    @property
    def title(self) -> str:
        return self.current.model.title

    @property
    def problem(self) -> str | None:
        """Return why the served model may not be the one that is wanted."""
        seconds = time.monotonic() - self._looked
        if seconds > _SILENT_SECONDS:
            return f"The registry has not answered for {seconds:.0f} s."
        return self._problem

    def look(self) -> None:
        """Call this from one thread, every LOOK_SECONDS."""
        try:
            problem = self._switch_to(self._wanted())
        except Exception as error:
            problem = f"{self._settings.model} cannot be looked up. {describe(error)}"
        if problem and problem != self._problem:
            log.warning("Still serving %s. %s", self.title, problem)
        elif self._problem and not problem:
            log.info("The problem is gone, and %s is up to date.", self.title)
        self._problem, self._looked = problem, time.monotonic()

    def _switch_to(self, wanted: _Wanted) -> str | None:
        if wanted.identity == self._identity:
            return None
        if wanted.identity == self._failed[0] and time.monotonic() < self._failed[1]:
            return self._problem
        try:
            loaded, before = Batcher(wanted.load()), self.title
        except Exception as error:
            self._failed = wanted.identity, time.monotonic() + _RETRY_SECONDS
            return f"{wanted.title} does not load. {describe(error)}"
        self.current, self._identity = loaded, wanted.identity
        log.info("Now serving %s, in place of %s.", self.title, before)
        return None

    def _wanted(self) -> _Wanted:
        model = self._settings.model
        if self._is_folder:
            load = partial(load_model, model, trust_code=self._settings.trust_code)
            return _Wanted((Path(model).expanduser() / DESCRIPTION).read_bytes(), model, load)
        version = self._registry.find(model)
        return _Wanted((version.number, version.run_id), str(version), partial(self._registry.load, version))
