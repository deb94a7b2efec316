"""An MLflow client that makes Databricks and its Unity Catalog answer as any other registry does.

Unity Catalog limits the number, the names and the length of tags, and its searches neither take nor return
them. So a version's tags are kept on its run, and a model's tags on its experiment.
"""

import os
import re
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import (
    ModelVersion,
    ModelVersionTag,
    RegisteredModel,
    RegisteredModelAlias,
    RegisteredModelTag,
)
from mlflow.store.entities import PagedList

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.registry.calls import MISSING, all_pages, experiment_of, ignoring


def workspace_path(title: str) -> str:
    """It adds no folder, since Databricks does not create one. Unity Catalog ignores the case of names."""
    folder = os.environ.get("CHUNKWISE_DATABRICKS_FOLDER") or "/Shared"
    if not folder.startswith("/"):
        raise InputError("CHUNKWISE_DATABRICKS_FOLDER must be a path in the workspace, such as /Users/me.")
    return f"{folder.rstrip('/')}/{title.replace('/', '-').lower()}"


class DatabricksClient(MlflowClient):
    def get_experiment_by_name(self, name: str) -> Any:
        return super().get_experiment_by_name(workspace_path(name))

    def create_experiment(self, name: str, *arguments: Any, **options: Any) -> str:
        return super().create_experiment(workspace_path(name), *arguments, **options)

    def get_registered_model(self, name: str) -> Any:
        if not re.fullmatch(r"[^.]+\.[^.]+\.[^.]+", name):
            raise InputError(
                f"In Unity Catalog a model's name has three parts, unlike {name!r}. Use a name such as "
                "CATALOG.SCHEMA.routing. `chunkwise train` takes it as --name."
            )
        model = super().get_registered_model(name)
        experiment = self.get_experiment_by_name(experiment_of(name))
        tags = model.tags | (experiment.tags if experiment else {})
        return RegisteredModel(
            model.name,
            tags=[RegisteredModelTag(key, value) for key, value in tags.items()],
            aliases=[RegisteredModelAlias(alias, version) for alias, version in model.aliases.items()],
        )

    def set_registered_model_tag(self, name: str, key: str, value: Any) -> None:
        self.set_experiment_tag(self.get_experiment_by_name(experiment_of(name)).experiment_id, key, value)

    def search_registered_models(self, *arguments: Any, **options: Any) -> PagedList[Any]:
        """List only our models. The catalog may have thousands of others."""
        start, found = workspace_path(experiment_of("")), []
        for each in all_pages(self.search_experiments, filter_string=f"name LIKE '{start}%.%.%'"):
            with ignoring(*MISSING):
                found.append(self.get_registered_model(each.name.removeprefix(start)))
        return PagedList(found, None)

    def create_model_version(  # type: ignore[override]
        self, name: str, source: str, run_id: str, tags: object
    ) -> ModelVersion:
        """The run has these tags already."""
        return self._with_tags(super().create_model_version(name, source, run_id))

    def get_model_version(self, name: str, version: str) -> ModelVersion:
        return self._with_tags(super().get_model_version(name, version))

    def set_model_version_tag(self, name: str, version: str, key: str, value: Any) -> None:  # type: ignore[override]
        self.set_tag(str(super().get_model_version(name, version).run_id), key, value)

    def search_model_versions(self, filter_string: str) -> PagedList[ModelVersion]:  # type: ignore[override]
        """Take the filter `name = '…'` or `run_id = '…'`. Unity Catalog itself knows only the first."""
        field, value = filter_string.removesuffix("'").split(" = '")
        names = [value] if field == "name" else [each.name for each in self.search_registered_models()]
        search = super().search_model_versions
        every = (each for name in names for each in all_pages(search, filter_string=f"name = '{name}'"))
        found = (each for each in every if field == "name" or each.run_id == value)
        return PagedList(list(map(self._with_tags, found)), None)

    def _with_tags(self, version: ModelVersion) -> ModelVersion:
        """Return a new record, because one from a search of Unity Catalog cannot have tags."""
        tags = {}
        with ignoring(*MISSING):
            tags = self.get_run(version.run_id).data.tags if version.run_id else {}
        return ModelVersion(
            version.name,
            version.version,
            version.creation_timestamp,
            run_id=version.run_id,
            tags=[ModelVersionTag(key, value) for key, value in tags.items()],
        )
