"""Versions and champions, in MLflow. The gate uses this file, `history.py` and `version_files.py` alone."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec import Struct

NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")  # of a model
CHAMPION = "champion"
GATE, PROMOTE, ROLLBACK = "gate", "promote", "rollback"  # the ways to become champion
PROMOTED, KEPT, UNCHANGED, HELD = "promoted", "kept", "unchanged", "held"  # the outcomes of a run


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str
    created: float
    aliases: list[str]
    tags: dict[str, str]  # ours, without their prefix

    @property
    def outcome(self) -> str | None:
        """This is None while the registration is unfinished."""
        return self.tags.get("outcome")

    @property
    def checks(self) -> list[str]:
        """Return those that held it."""
        return list(json.loads(self.tags.get("checks", "[]")))

    @property
    def is_refit(self) -> bool:
        return "refit" in self.tags

    @property
    def is_untested(self) -> bool:
        """Such a version had no test rows, and has no `validation.json`."""
        return "untested" in self.tags

    def __str__(self) -> str:
        return f"{self.name}/{self.number}"


class ChampionChange(Struct, frozen=True):
    version: int
    since: str  # in ISO 8601
    by: str
    who: str | None = None  # if a person made the change


class Versions(Protocol):
    """What the gate reads of earlier versions. `Registry` gives it, and explains each method."""

    def versions(self, name: str, **tags: str) -> list[Version]: ...
    def version(self, name: str, number: int) -> Version | None: ...
    def aliased(self, name: str) -> Version | None: ...
    def notes(self, name: str) -> dict[str, str]: ...
    def fetch(self, version: Version, name: str, may_change: bool = False) -> Path: ...
    def locator(self, version: Version) -> Callable[[str], Path]: ...
