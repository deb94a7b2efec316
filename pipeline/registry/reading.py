"""Reads the embedded registry straight from its SQLite file.

Importing MLflow takes seconds and over 100 MB, which a server or a quick look should not pay. Writing still
goes through MLflow. The tests hold the two ways of reading equal.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from chunkwise.pipeline.registry import connection, database
from chunkwise.pipeline.registry.relocation import has_moved, in_this_home
from chunkwise.pipeline.registry.versions import Registry


def quick_registry() -> Registry:
    is_embedded = not (connection.own_server() or os.environ.get("MLFLOW_REGISTRY_URI"))
    return _EmbeddedRegistry() if is_embedded else Registry()


def registry_to_load_from() -> Registry:
    """A database that is old, damaged or moved goes through MLflow, which mends it or says what is wrong."""
    is_current = database.embedded_database().is_known_to_be_current()
    return quick_registry() if is_current and not has_moved() else Registry()


# These two have the fields of MLflow's own records that chunkwise reads.
class _Model(NamedTuple):
    name: str
    aliases: dict[str, int]
    tags: dict[str, str]


class _Version(NamedTuple):
    name: str
    version: int
    run_id: str
    creation_timestamp: int
    tags: dict[str, str]


class _EmbeddedRegistry(Registry):
    def tagged_runs(self, experiment: str, tag: str, value: str) -> list[str]:
        query = """
            SELECT run_uuid FROM runs JOIN tags USING (run_uuid) JOIN experiments USING (experiment_id)
            WHERE experiments.name = ? AND key = ? AND value = ? AND runs.lifecycle_stage = 'active'
            ORDER BY start_time DESC
        """
        return [run_id for (run_id,) in _rows(query, experiment, tag, value)]

    def _local_folder(self, run_id: str) -> Path | None:
        for (uri,) in _rows("SELECT artifact_uri FROM runs WHERE run_uuid = ?", run_id):
            return in_this_home(uri) or connection.local_folder(uri)
        return super()._local_folder(run_id)

    def _stored_models(self) -> Iterable[_Model]:
        names = [name for (name,) in _rows("SELECT name FROM registered_models")]
        return filter(None, map(self._stored_model, names))

    def _stored_model(self, name: str) -> _Model | None:
        if not _rows("SELECT 1 FROM registered_models WHERE name = ?", name):
            return None
        aliases = _rows("SELECT alias, version FROM registered_model_aliases WHERE name = ?", name)
        tags = _rows("SELECT key, value FROM registered_model_tags WHERE name = ?", name)
        return _Model(name, dict(aliases), dict(tags))

    def _stored_versions(self, name: str) -> Iterable[_Version]:
        return _versions("name = ?", name)

    def _stored_version(self, name: str, number: int) -> _Version | None:
        return next(iter(_versions("name = ? AND version = ?", name, number)), None)


def _versions(condition: str, *values: object) -> list[_Version]:
    found = _rows(
        f"SELECT name, version, run_id, creation_time FROM model_versions WHERE {condition} "
        "AND current_stage != 'Deleted_Internal'",
        *values,
    )
    tags: dict[int, dict[str, str]] = defaultdict(dict)
    query = f"SELECT version, key, value FROM model_version_tags WHERE {condition}"
    for number, key, value in _rows(query, *values):
        tags[number][key] = value
    return [_Version._make([*row, tags[row[1]]]) for row in found]


def _rows(query: str, *values: object) -> list[Any]:
    """Each query opens the file anew, because an upgrade or a restored backup replaces it."""
    with database.opened() as live:
        return live.execute(query, values).fetchall()
