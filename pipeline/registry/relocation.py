"""Keeps the embedded registry whole when its home folder is moved or copied.

MLflow records the absolute path of each run's files. We rewrite those paths, so that MLflow's own tools find
the files. chunkwise does not rely on that: a home may be read-only, or mounted at two places at once.
"""

import logging
import re
import sqlite3
from pathlib import Path
from urllib.parse import unquote

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.registry.database import artifacts_folder, opened

log = logging.getLogger(__name__)

_IN_A_HOME = re.compile(r"(?P<root>file://.*/mlflow/artifacts)/(?P<experiment>[^/]+)(?P<rest>.*)")
_READ_ONLY = ("SQLITE_READONLY", "SQLITE_CANTOPEN")
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("logged_models", "artifact_location"),
)
_OUR_EXPERIMENTS = """
    SELECT experiment_id = 0, artifact_location FROM experiments
    WHERE experiment_id = 0 OR name GLOB 'chunkwise[/-]*'
"""


def is_in_a_home(uri: str) -> bool:
    return bool(_IN_A_HOME.fullmatch(uri))


def in_this_home(uri: str) -> Path | None:
    """Return today's place of a folder that any home recorded. Return None if its experiment is not here."""
    if match := _IN_A_HOME.fullmatch(uri):
        experiment = artifacts_folder() / unquote(match["experiment"])
        if experiment.is_dir():
            return experiment / unquote(match["rest"]).lstrip("/")
    return None


def has_moved() -> bool:
    with opened() as live:
        return bool(_former_roots(live))


def relocate_if_needed() -> None:
    """It is one transaction, so a kill changes nothing, and of several processes only the first has work."""
    with opened() as live:
        if not _former_roots(live):
            return
        try:
            live.execute("BEGIN IMMEDIATE")
            roots = _former_roots(live)
            for root in roots:
                _rewrite(live, f"{root}/", f"{artifacts_folder().as_uri()}/")
            live.execute("COMMIT")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith(_READ_ONLY):
                raise
        else:
            if roots:
                _report(live, ", ".join(unquote(root.removeprefix("file://")) for root in roots))


def _former_roots(live: sqlite3.Connection) -> list[str]:
    """MLflow's default experiment tells where the home was. Ours can name more places, if an earlier release
    used the home by several paths. But one whose folder is not here was put elsewhere on purpose."""
    roots = {
        match["root"]
        for is_default, uri in live.execute(_OUR_EXPERIMENTS)
        if (match := _IN_A_HOME.fullmatch(uri or "")) and (is_default or in_this_home(uri))
    }
    return sorted(roots - {artifacts_folder().as_uri()})


def _rewrite(live: sqlite3.Connection, old: str, new: str) -> None:
    for table, column in _PATH_COLUMNS:
        live.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE instr({column}, :old) = 1",
            {"old": old, "new": new},
        )


def _report(live: sqlite3.Connection, former: str) -> None:
    here = artifacts_folder()
    versions = live.execute(
        "SELECT name || '/' || version, source FROM model_versions WHERE instr(source, ?) = 1 ORDER BY 1",
        [f"{here.as_uri()}/"],
    ).fetchall()
    if versions:
        log.info("The home folder has moved. The registry now has its files in %s, not in %s.", here, former)
    if lost := [name for name, uri in versions if not ((folder := in_this_home(uri)) and folder.exists())]:
        log.warning(
            "The files of %s did not come along. Copy them from %s to %s.", listed(lost), former, here
        )
