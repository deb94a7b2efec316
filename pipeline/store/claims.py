"""What each run uses of the work folder, so that pruning spares it. A file in `runs/` says so."""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

from chunkwise.pipeline.store import files

RENEW_SECONDS = 60
LIVE_SECONDS = 600  # a killed run counts as live for this long


class Claim:
    """Nothing is written until the first folder is claimed."""

    def __init__(self, root: str, name: str) -> None:
        self._url = f"{root}/runs/{uuid.uuid4().hex}.json"
        self._content: dict[str, Any] = {"name": name, "started": time.time(), "folders": []}
        self._content |= {"host": socket.gethostname(), "process": os.getpid()}
        self._lock = threading.Lock()
        self._released = threading.Event()
        threading.Thread(target=self._renew, daemon=True).start()

    def add(self, folder: str) -> None:
        """`folder` is relative to the work folder."""
        if folder not in self._content["folders"]:
            self._content["folders"].append(folder)
        self._write()

    def release(self) -> None:
        self._released.set()
        with suppress(Exception):  # an unreleased claim runs out by itself
            self._write()

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Exception):  # the next renewal may get through
                self._write()

    def _write(self) -> None:
        with self._lock:
            if self._content["folders"]:
                live_until = 0 if self._released.is_set() else time.time() + LIVE_SECONDS
                files.write_bytes(self._url, json.dumps({**self._content, "live_until": live_until}).encode())


def read_claims(root: str) -> dict[str, dict[str, Any]]:
    """Every run's claim, by its URL."""
    claims = {}
    for name in files.listing(f"{root}/runs"):
        with suppress(FileNotFoundError, IsADirectoryError, ValueError):
            claim = json.loads(files.read_bytes(f"{root}/runs/{name}"))
            if isinstance(claim, dict) and claim.keys() >= {"name", "started", "folders", "live_until"}:
                claims[f"{root}/runs/{name}"] = claim
    return claims


def was_killed(root: str, name: str) -> bool:
    """Whether the latest run of this name ended without releasing its claim."""
    own = [claim for claim in read_claims(root).values() if claim["name"] == name]
    latest = max(own, key=lambda claim: claim["started"], default=None)
    if latest is None or not latest["live_until"]:
        return False
    if latest.get("host") == socket.gethostname():
        try:
            os.kill(latest["process"], 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return bool(latest["live_until"] < time.time())
