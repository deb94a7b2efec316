"""`chunkwise erase`: removes all that was made from a model's earlier data."""

import re
from collections.abc import Collection

from chunkwise.flows.stack import prefect_database
from chunkwise.flows.stack.address import is_stack_running
from chunkwise.pipeline.core.environment import home
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.registry import HELD
from chunkwise.pipeline.registry import database as registry_database
from chunkwise.pipeline.registry.pruning import erase_versions, versions_before
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.claims import has_unreadable_claim, is_live, read_claims
from chunkwise.pipeline.store.databases import BACKUPS, UNFINISHED, compact
from chunkwise.pipeline.store.pruning import SCRATCH_FOLDERS, prune

# The home may be a folder in which the user keeps logs or a tmp too.
_OURS_IN_THE_HOME = (
    *("mirror/*", "fetched/*", "partial/*", f"tmp/{SCRATCH_FOLDERS}", "stack/dask-*"),
    *("logs/prefect-*.log", "logs/dask.log", "logs/mlflow.log", "logs/refused-*.json"),
    *(f"mlflow/{BACKUPS}/mlflow-*.db", f"prefect/{BACKUPS}/prefect-*.db"),
    *(f"mlflow/{UNFINISHED}*", f"prefect/{UNFINISHED}*"),
)


def erase(registry: Registry, name: str, first_clean: int, work_folders: Collection[str]) -> list[int]:
    """Return the removed versions. The caller holds the promotion lock. It is safe to repeat this."""
    doomed = versions_before(registry, name, first_clean)
    claims = {url: claim for folder in work_folders for url, claim in read_claims(folder).items()}
    if (
        is_stack_running()
        or any(map(has_unreadable_claim, work_folders))
        or any(map(is_live, claims.values()))
    ):
        raise InputError("Rows may be in use. Stop `chunkwise up`, let all runs end, and try again.")
    erase_versions(registry, name, doomed)
    prefect_database.erase_runs(name, lambda message: True)
    for path in (registry_database.database_path(), prefect_database.database_path()):
        if path.exists():
            compact(path)
    for url in claims:  # A killed run's claim would spare its rows for some minutes.
        files.remove(url)
    for folder in work_folders:
        prune(folder, everything=True)
    for pattern in _OURS_IN_THE_HOME:
        for path in list(home().glob(pattern)):
            files.remove(str(path))
    return [each.number for each in doomed]


def erase_removed_holds(registry: Registry, name: str) -> None:
    """Earlier releases gave Prefect the whole reason of a held run, with the rows that it quotes."""
    kept = {each.number for each in registry.versions(name)}

    def quotes_a_removed_version(message: str) -> bool:
        found = re.match(rf'{re.escape(name)}/(\d+) {HELD}.*"', message, re.DOTALL)
        return bool(found and int(found[1]) not in kept)

    prefect_database.erase_runs(name, quotes_a_removed_version)
