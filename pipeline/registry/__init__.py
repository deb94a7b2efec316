"""Versions and champions, in MLflow. This file and `version_files.py` need none, so the gate uses them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec import Struct

NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")  # of a model
CHAMPION = "champion"
GATE, PROMOTE, ROLLBACK = "gate", "promote", "rollback"  # the ways to become champion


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
    def is_refit(self) -> bool:
        return "refit" in self.tags

    def __str__(self) -> str:
        return f"{self.name}/{self.number}"


class ChampionChange(Struct, frozen=True):
    version: int
    since: str  # in ISO 8601
    by: str


class Versions(Protocol):
    """What the gate reads of earlier versions. `Registry` gives it, and explains each method."""

    def versions(self, name: str, **tags: str) -> list[Version]: ...
    def version(self, name: str, number: int) -> Version | None: ...
    def aliased(self, name: str) -> Version | None: ...
    def fetch(self, version: Version, name: str, may_change: bool = False) -> Path: ...
    def locator(self, version: Version) -> Callable[[str], Path]: ...
