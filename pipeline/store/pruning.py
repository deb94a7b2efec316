"""Showing and freeing the space that caches take. Registered models live elsewhere, and are never touched."""

import logging
import math
import re
import time
from collections import Counter
from contextlib import suppress

from chunkwise.pipeline.core.environment import home
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.store import files, mirror
from chunkwise.pipeline.store.claims import has_unreadable_claim, read_claims
from chunkwise.pipeline.store.outputs import read_manifest

log = logging.getLogger(__name__)

KEPT_RUNS = 2  # Each name keeps this many, so that a rerun is quick and a killed run can resume.
KEPT_SECONDS = 30 * 86400
_IDLE_SECONDS = 7 * 86400

KINDS = (
    *("downloads", "encoders", "snapshots", "rows", "vectors", "embeddings", "features"),
    *("scratch", "checkpoints", "trained"),
)
_SLOW_TO_GET = ("downloads", "encoders")
HOME_CACHES = ("mirror", "fetched", "partial", "tmp")
SCRATCH_FOLDERS = "tmp????????"  # as `temporary_folder` names them
_OURS = re.compile(r"[0-9a-f]{32}|[0-9a-f]{64}")  # The work folder may hold other things too.


def usage(root: str) -> dict[str, int]:
    """Return how many bytes each kind of output and each cache in the home folder takes."""
    folders = {kind: f"{root}/{kind}" for kind in KINDS} | {name: str(home() / name) for name in HOME_CACHES}
    return {kind: _size(folder) for kind, folder in folders.items()}


def prune(root: str, everything: bool = False) -> None:
    """Remove what no live run needs. Unless `everything`, spare downloads, encoders and the latest outputs.

    A run claims a folder and then checks its manifest. We remove the manifest and then check the claims
    again. So a folder is never removed under a run that has just found it.
    """
    if has_unreadable_claim(root):
        log.warning("Nothing is pruned for now, because a run that may be live has a damaged claim.")
        return
    kinds = [kind for kind in KINDS if everything or kind not in _SLOW_TO_GET]
    entries = [f"{kind}/{name}" for kind in kinds for name in files.listing(f"{root}/{kind}")]
    entries = [entry for entry in entries if _OURS.fullmatch(entry.partition("/")[2].removesuffix(".json"))]
    spared = _spared_folders(root, everything)
    for entry in entries:
        if entry.endswith(".json"):
            try:
                attempt = read_manifest(f"{root}/{entry}").attempt
                folder = f"{entry.partition('/')[0]}/{attempt}"
                is_needless = folder in entries and folder not in spared
            except (FileNotFoundError, IsADirectoryError, InputError):  # A newer release may need its own.
                continue
            except ValueError:  # It is damaged.
                is_needless = True
            if is_needless:
                files.remove(f"{root}/{entry}")
    spared = _spared_folders(root, everything)
    for entry in entries:
        if not entry.endswith(".json") and entry not in spared:
            files.remove(f"{root}/{entry}")
    _prune_home(everything and not spared)


def _spared_folders(root: str, everything: bool) -> set[str]:
    """Return the folders that pruning must spare, and remove the claims that have expired."""
    now, spared = time.time(), set()
    later_runs, later_encodings = Counter[str](), Counter[str]()
    for url, claim in read_claims(root).items():
        may_stay = not everything and claim.started > now - KEPT_SECONDS
        # Runs that encode nothing, as on a weekend without new rows, must not cost a name its embeddings.
        embeddings = [folder for folder in claim.folders if folder.startswith("embeddings/")]
        if claim.live_until > now or (may_stay and later_runs[claim.name] < KEPT_RUNS):
            spared.update(claim.folders)
        elif may_stay and embeddings and later_encodings[claim.name] < KEPT_RUNS:
            spared.update(embeddings)
        else:
            files.remove(url)
        later_runs[claim.name] += 1
        later_encodings[claim.name] += bool(embeddings)
    return spared


def _prune_home(everything: bool) -> None:
    """Prune these caches by age, as they have no claims. A running cluster has its scratch space in `tmp`."""
    mirror.evict_least_used(0 if everything else math.inf, unused_since=time.time() - _IDLE_SECONDS)
    for name in HOME_CACHES:
        for path in (home() / name).glob({"mirror": ".*.partial", "tmp": SCRATCH_FOLDERS}.get(name, "*")):
            with suppress(FileNotFoundError):
                is_idle = path.stat().st_mtime < time.time() - _IDLE_SECONDS
                if is_idle or (everything and name == "fetched"):
                    files.remove(str(path))


def _size(folder: str) -> int:
    try:
        return int(files.filesystem(folder).du(folder))
    except FileNotFoundError:
        return 0
