"""Model versions in MLflow's registry. All that must outlive a machine is kept there.

A version's tags say what it is and what the gate made of it. Its run holds the model folder, the lineage,
the keys of its rows, the round records and the report. The history of champions is in the model's tags.
"""

import functools
import re
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import require_known
from chunkwise.pipeline.predict import TESTED
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import Locator, load_files
from chunkwise.pipeline.registry import CHAMPION, NAME_PATTERN, Version, connection
from chunkwise.pipeline.registry.calls import MISSING, PRESENT, all_pages, experiment_of, ignoring
from chunkwise.pipeline.registry.database import database_path, require_no_traces
from chunkwise.pipeline.registry.encoder_files import fetch_encoder
from chunkwise.pipeline.registry.fetched import fetch_copy, kept_copy
from chunkwise.pipeline.store import cached
from chunkwise.pipeline.store.durable import copy_into

if TYPE_CHECKING:
    from mlflow import MlflowClient

FORMAT_VERSION = 1
# A version's entry. 2 added the tested twin, 3 several labels and the scope, and 4 the model folder 4
# and untested versions.
ENTRY_FORMAT = 4
MODEL_FOLDER = "model"
_PREFIX = "chunkwise."
_MOST_TAG_CHARACTERS = 4000
_SHARED = " (shared)"  # ends the name of an experiment whose files are in shared storage
_MODEL = re.compile(rf"(?P<name>{NAME_PATTERN.pattern})(?:@(?P<alias>[\w-]+)|/(?P<number>[0-9]{{1,9}}))?")


class Registry:
    @functools.cached_property
    def client(self) -> "MlflowClient":
        return connection.connect()

    def names(self) -> list[str]:
        if self.is_missing():
            return []
        return sorted(each.name for each in self._stored_models() if "format_version" in _ours(each.tags))

    def versions(self, name: str, **tags: str) -> list[Version]:
        """Return the versions with these tags, oldest first. `name` must be valid: it goes into a query."""
        model = self._model(name)
        if model is None:
            return []
        every = (_version_of(each, model) for each in self._stored_versions(name))
        found = (each for each in every if tags.items() <= each.tags.items())
        return sorted(found, key=lambda version: version.number)

    def version(self, name: str, number: int) -> Version | None:
        model = self._model(name)
        return self._version_in(model, number) if model else None

    def aliased(self, name: str, alias: str = CHAMPION) -> Version | None:
        model = self._model(name)
        if not model or alias not in model.aliases:
            return None
        return self._version_in(model, int(model.aliases[alias]))

    def find(self, model: str, or_latest: bool = False) -> Version:
        """Find `NAME`, `NAME@ALIAS` or `NAME/VERSION`. With `or_latest`, a name needs no champion."""
        if not (match := _MODEL.fullmatch(model)):
            raise InputError(
                f"{model!r} is not a model. Give NAME, NAME@ALIAS, NAME/VERSION or an exported folder."
            )
        name, alias, number = match["name"], match["alias"], match["number"]
        if version := self.version(name, int(number)) if number else self.aliased(name, alias or CHAMPION):
            return version
        latest = self.require_versions(name)[-1]
        if or_latest and model == name:
            return latest
        lacks = f"version {number}" if number else f"alias {alias}" if alias else "champion yet"
        raise InputError(
            f"{name} has no {lacks}. Its newest version is {latest}; see `chunkwise models list`."
        )

    def version_of(self, model: Classifier) -> Version:
        """The model must be a registered one."""
        return self.find(f"{model.name}/{model.version}")

    def require_versions(self, name: str) -> list[Version]:
        if NAME_PATTERN.fullmatch(name) and (versions := self.versions(name)):
            return versions
        names = ", ".join(self.names()[:20])
        hint = f"The registry has: {names}." if names else "Train one with `chunkwise train SOURCE`."
        raise InputError(f"There is no model named {name!r}. {hint}")

    def load(self, version: Version) -> Classifier:
        return load_files(self.locator(version), version.name, version.number)

    def locator(self, version: Version) -> Locator:
        """Find the files of the version's model, and those of its tested twin."""
        folder = self.with_encoders(self.fetch(version, MODEL_FOLDER))
        return lambda name: self.fetch(version, name) if name.startswith(TESTED) else folder(name)

    def with_encoders(self, folder: Path) -> Locator:
        """Find a model's files in the folder. An encoder that is not there comes from this registry."""

        def locate(name: str) -> Path:
            is_elsewhere = name.endswith(".onnx") and not (folder / name).exists()
            return fetch_encoder(self, name) if is_elsewhere else folder / name

        return locate

    def notes(self, name: str) -> dict[str, str]:
        """Return our tags on the model as a whole."""
        model = self._model(name)
        return _ours(model.tags) if model else {}

    def note(self, name: str, key: str, value: str) -> None:
        self.client.set_registered_model_tag(name, _PREFIX + key, value)

    def tag(self, version: Version, tags: Mapping[str, str]) -> None:
        """Set the tags one by one, in the order given."""
        for key, value in tags.items():
            self.client.set_model_version_tag(
                version.name, str(version.number), _PREFIX + key, value[:_MOST_TAG_CHARACTERS]
            )

    def add_version(
        self,
        name: str,
        folder: Path,
        tags: dict[str, str],
        settings: Mapping[str, object],
        metrics: Mapping[str, float],
    ) -> Version:
        """Upload `folder` to a new run. The version is made last, so it never lacks its files."""
        from mlflow.entities import Metric, Param

        tags = {_PREFIX + key: value for key, value in {"format_version": str(ENTRY_FORMAT), **tags}.items()}
        with ignoring(*PRESENT):
            self.client.create_registered_model(name)
        experiment = self.experiment(experiment_of(name), name)
        self.note(name, "format_version", str(FORMAT_VERSION))
        run = self.client.create_run(experiment, tags=tags).info
        connection.warn_if_not_shared(run.artifact_uri)
        try:
            now = int(time.time() * 1000)
            self.client.log_batch(
                run.run_id,
                metrics=[Metric(key, value, now, 0) for key, value in metrics.items()],
                params=[Param(key, str(value)) for key, value in settings.items() if value is not None],
            )
            self.store_in_run(run.run_id, folder)
            self.client.set_terminated(run.run_id)
        except BaseException:
            with suppress(Exception):
                self.remove_run(run.run_id)
            raise
        made = self.client.create_model_version(name, f"{run.artifact_uri}/{MODEL_FOLDER}", run.run_id, tags)
        self.client.update_run(run.run_id, name=f"{name}/{made.version}")
        return _version_of(made, self._model(name))

    def add_file(self, version: Version, name: str, content: bytes) -> None:
        with temporary_folder() as scratch:
            (scratch / name).write_bytes(content)
            self.store_in_run(version.run_id, scratch)

    def fetch(self, version: Version, name: str, may_change: bool = False) -> Path:
        """Return a local path to a file or folder of the version's run. Download it if it is remote."""
        if "format_version" not in version.tags:
            raise InputError(f"{version} was not registered by chunkwise. Choose another --name.")
        require_known(int(version.tags["format_version"]), ENTRY_FORMAT, str(version))
        return self.fetch_from_run(version.run_id, name, may_change)

    def fetch_from_run(self, run_id: str, name: str, may_change: bool = False) -> Path:
        if folder := self._local_folder(run_id):
            connection.require_files(folder)
            return folder / name
        if not may_change and (copy := kept_copy(run_id, name)):
            return copy
        return fetch_copy(run_id, name, functools.partial(self.client.download_artifacts, run_id, name))

    def store_in_run(self, run_id: str, source: Path) -> None:
        """Add the files of the folder `source` to the run. If it is local, they are on disk afterwards."""
        cached.recheck()  # They may be copies from the work folder.
        if folder := self._local_folder(run_id):
            copy_into(folder, source)
        else:
            self.client.log_artifacts(run_id, str(source))

    def remove_run(self, run_id: str) -> None:
        """MLflow only marks a run as deleted, so its files are removed here."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        if not (folder := self._local_folder(run_id)):
            uri = self.client.get_run(run_id).info.artifact_uri
            if not uri.startswith("dbfs:"):  # MLflow cannot delete there. Databricks purges deleted runs.
                get_artifact_repository(uri, connection.tracking_uri()).delete_artifacts()
        elif folder.exists():
            shutil.rmtree(folder)
            with suppress(OSError):
                folder.parent.rmdir()
        self.client.delete_run(run_id)

    def is_missing(self) -> bool:
        """Tell whether no registry exists yet. Reading must not create one, or import MLflow for nothing."""
        if connection.own_server() or database_path().exists():
            return False
        require_no_traces()
        return True

    def _version_in(self, model: Any, number: int) -> Version | None:
        found = self._stored_version(model.name, number)
        return _version_of(found, model) if found else None

    def _model(self, name: str) -> Any:
        if not self.is_missing() and (model := self._stored_model(name)):
            known = int(_ours(model.tags).get("format_version", 0))
            require_known(known, FORMAT_VERSION, f"The model {name}")
            return model
        if connection.is_embedded() and NAME_PATTERN.fullmatch(name):
            require_no_traces(name)
        return None

    def experiment(self, title: str, folder: str) -> str:
        """Return its id, and create it if it is missing.

        MLflow cannot move an experiment's files. So shared storage gets an experiment of its own, which every
        machine uses from then on.
        """
        if connection.shared_storage() or self.client.get_experiment_by_name(title + _SHARED):
            title += _SHARED
        if self.client.get_experiment_by_name(title) is None:
            with ignoring(*PRESENT):
                self.client.create_experiment(title, connection.artifact_location(folder))
        experiment: Any = self.client.get_experiment_by_name(title)
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def runs(self, experiment: str, condition: str) -> list[Any]:
        """Return MLflow's records of the runs that meet the condition, newest first."""
        found = map(self.client.get_experiment_by_name, (experiment, experiment + _SHARED))
        ids = [each.experiment_id for each in found if each]
        return list(all_pages(self.client.search_runs, ids, condition)) if ids else []

    # All that is read of the registry goes through the methods below, which `reading.py` does without MLflow.

    def tagged_runs(self, experiment: str, tag: str, value: str) -> list[str]:
        """Return the ids of the runs that have this tag, newest first."""
        return [run.info.run_id for run in self.runs(experiment, f"tags.`{tag}` = '{value}'")]

    def _local_folder(self, run_id: str) -> Path | None:
        return connection.local_folder(self.client.get_run(run_id).info.artifact_uri)

    def _stored_models(self) -> Iterable[Any]:
        return all_pages(self.client.search_registered_models)

    def _stored_model(self, name: str) -> Any:
        with ignoring(*MISSING):
            return self.client.get_registered_model(name)
        return None

    def _stored_versions(self, name: str) -> Iterable[Any]:
        return all_pages(self.client.search_model_versions, f"name = '{name}'")

    def _stored_version(self, name: str, number: int) -> Any:
        with ignoring(*MISSING):
            return self.client.get_model_version(name, str(number))
        return None


def _version_of(found: Any, model: Any) -> Version:
    number = int(found.version)
    aliases = sorted(alias for alias, target in model.aliases.items() if int(target) == number)
    created = found.creation_timestamp / 1000
    return Version(found.name, number, found.run_id, created, aliases, _ours(found.tags))


def _ours(tags: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(_PREFIX): value for key, value in tags.items() if key.startswith(_PREFIX)}
