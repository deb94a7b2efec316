"""A claim is a file in `runs/` that lists the folders which a run uses, so that pruning spares them."""

import os
import re
import socket
import threading
import time
import uuid
from contextlib import suppress

from msgspec import Struct, structs

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.checksums import from_sealed_json, to_sealed_json

RENEW_SECONDS = 60
LIVE_SECONDS = 600  # A killed run counts as live for this long.
_NAME = re.compile(r"[0-9a-f]{32}\.json")


class Claim(Struct, frozen=True):
    name: str
    started: float
    folders: list[str]  # relative to the work folder
    live_until: float  # 0 once the run has ended in good order
    host: str
    process: int


class Claimant:
    """Keeps one run's claim up to date. Nothing is written until the first folder is claimed."""

    def __init__(self, root: str, name: str) -> None:
        self._root, self._url = root, f"{root}/runs/{uuid.uuid4().hex}.json"
        self._claim = Claim(name, time.time(), [], 0, socket.gethostname(), os.getpid())
        self._lock = threading.Lock()
        self._released = threading.Event()
        threading.Thread(target=self._renew, daemon=True).start()

    def add(self, folder: str) -> None:
        if folder not in self._claim.folders:
            self._claim.folders.append(folder)
        try:
            self._write()
        except FileNotFoundError as error:
            if "NoSuchBucket" not in str(error.__cause__):
                raise
            raise InputError(
                f"The bucket of the work folder {self._root} does not exist. Make it, or correct --work-dir."
            ) from error

    def release(self) -> None:
        self._released.set()
        with suppress(Exception):  # A claim that is not released runs out by itself.
            self._write()

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Exception):  # The next renewal may get through.
                self._write()

    def _write(self) -> None:
        with self._lock:
            if self._claim.folders:
                live_until = 0 if self._released.is_set() else time.time() + LIVE_SECONDS
                claim = structs.replace(self._claim, live_until=live_until)
                files.write_bytes(self._url, to_sealed_json(claim), durable=False)


def read_claims(root: str) -> dict[str, Claim]:
    """Return every run's claim by its URL, the latest run first."""
    claims = {}
    for url in (f"{root}/runs/{name}" for name in files.listing(f"{root}/runs")):
        with suppress(FileNotFoundError, IsADirectoryError, ValueError):
            claims[url] = from_sealed_json(files.read_bytes(url), Claim)
    return dict(sorted(claims.items(), key=lambda each: -each[1].started))


def has_unreadable_claim(root: str) -> bool:
    """Tell whether a damaged claim may be a live run's. Remove those that are too old for that."""
    urls = [f"{root}/runs/{name}" for name in files.listing(f"{root}/runs") if _NAME.fullmatch(name)]
    may_be_live = False
    for url in set(urls).difference(read_claims(root)):
        with suppress(FileNotFoundError):
            if _written_at(url) > time.time() - LIVE_SECONDS:
                may_be_live = True
            else:
                files.remove(url)
    return may_be_live


def _written_at(url: str) -> float:
    with suppress(NotImplementedError):
        return float(files.filesystem(url).modified(url).timestamp())
    return 0


def was_killed(root: str, name: str) -> bool:
    """Tell whether the latest run of this name ended without releasing its claim."""
    latest = next((claim for claim in read_claims(root).values() if claim.name == name), None)
    return bool(latest and latest.live_until and not is_live(latest))


def is_live(claim: Claim) -> bool:
    if claim.host == socket.gethostname():
        try:
            os.kill(claim.process, 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return claim.live_until >= time.time()
