"""How a setting is declared and checked. Flags, config keys and flow parameters are all made from it.

Each package declares the settings that it reads, in its own `settings.py`. Those files import no heavy
library, so that `--help` is quick.
"""

import difflib
import functools
import math
import operator
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from chunkwise.pipeline.core.errors import InputError

SettingValue = str | int | float | bool | None

_TYPE_NAMES = {str: "some text", int: "a whole number", float: "a number", bool: "true or false"}


@dataclass(frozen=True)
class Setting:
    help: str
    least: float | None = None
    most: float | None = None
    above: float | None = None
    below: float | None = None
    word: str | None = None  # a word that may stand in place of the number
    is_list: bool = False  # Several values are joined by commas.
    anchor: Callable[[str, Path], str] | None = None  # It makes a path absolute, given a folder.
    # These are filled in from the field, and from the class that declares it.
    name: str = ""
    annotation: Any = None
    default: Any = None
    group: str = ""

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def flag(self) -> str:
        return self.name.upper() if self.is_required else "--" + self.name.replace("_", "-")

    @property
    def choices(self) -> tuple[str, ...]:
        literals = [
            each for each in (self.annotation, *get_args(self.annotation)) if get_origin(each) is Literal
        ]
        return get_args(literals[0]) if literals else ()

    @property
    def type(self) -> Any:
        """Return the type of its values, without `| None`."""
        return str if self.choices else next(iter(get_args(self.annotation)), self.annotation)

    def checked(self, value: Any) -> Any:
        if (value is None and self.default is None) or (isinstance(value, str) and value == self.word):
            return value
        value = self._converted(value)
        if type(value) is not self.type or value == "" or (self.type is float and not math.isfinite(value)):
            wanted = " or ".join(filter(None, [_TYPE_NAMES[self.type], self.word]))
            raise InputError(f"{self.flag} must be {wanted}, not {value!r}.")
        if self.choices and value not in self.choices:
            raise InputError(f"{self.flag} must be one of {', '.join(self.choices)}, not {value!r}.")
        for words, bound, holds in (
            ("at least", self.least, operator.ge),
            ("at most", self.most, operator.le),
            ("above", self.above, operator.gt),
            ("below", self.below, operator.lt),
        ):
            if bound is not None and not holds(value, bound):
                raise InputError(f"{self.flag} must be {words} {bound}, not {value}.")
        return value

    def _converted(self, value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if self.is_list and isinstance(value, Mapping):
            return ",".join(f"{key}={each}" for key, each in value.items())
        if self.is_list and type(value) in (int, float):
            return str(value)
        if self.is_list and isinstance(value, list | tuple):
            return ",".join(map(str, value))
        if self.word and isinstance(value, str) and value.isdecimal() and len(value) < 19:
            return int(value)
        if hasattr(value, "dtype") and getattr(value, "ndim", 1) == 0:  # a NumPy scalar
            value = value.item()
        return float(value) if self.type is float and type(value) is int else value


def setting(default: Any, help: str, **rules: Any) -> Any:
    """Declare a field of a settings class. The `rules` are fields of Setting. MISSING makes it required."""
    return field(
        default=default, kw_only=default is not MISSING, metadata={"setting": Setting(help, **rules)}
    )


@dataclass(frozen=True)
class Declared:
    """Settings that are checked when they are made."""

    group: ClassVar[str]  # the heading in `--help`

    def __post_init__(self) -> None:
        for each in self.declared():
            object.__setattr__(self, each.name, each.checked(getattr(self, each.name)))

    @classmethod
    @functools.cache
    def declared(cls) -> list[Setting]:
        """Return every setting of the class, the required ones first."""
        bases = [base for base in cls.__mro__ if issubclass(base, Declared)]
        owners = {each.name: base for base in bases for each in fields(base)}
        found = [
            replace(
                each.metadata["setting"],
                name=each.name,
                annotation=each.type,
                default=each.default,
                group=owners[each.name].group,
            )
            for each in fields(cls)
        ]
        return sorted(found, key=lambda each: not each.is_required)

    @classmethod
    def from_values(cls, values: Mapping[str, object], folder: Path) -> Self:
        """Check the values that a user gave. Paths among them are relative to the folder."""
        known = [each.name for each in cls.declared()]
        for name in values.keys() - set(known):
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))
            raise InputError(f"There is no setting {name!r}.{hint}")
        for each in cls.declared():
            if each.is_required and each.name not in values:
                raise InputError(f"No {each.name} was given. {each.help}")
        return cls(**cls.anchored(values, folder))

    @classmethod
    def anchored(cls, values: Mapping[str, object], folder: Path) -> dict[str, object]:
        """Make the paths absolute, because workers and scheduled runs start in other folders."""
        places = {
            each.name: each.anchor(each.checked(values[each.name]), folder)
            for each in cls.declared()
            if each.anchor and values.get(each.name)
        }
        return {**values, **places}

    @classmethod
    def part_of(cls, settings: "Declared") -> Self:
        """Keep only this class's settings. They were checked when the whole was made."""
        part = object.__new__(cls)
        vars(part).update({each.name: getattr(settings, each.name) for each in fields(cls)})
        return part


def seconds_of(duration: str, flag: str = "--max-data-age") -> float:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", duration.strip())):
        raise InputError(f"{flag} must be a number and one of s, m, h, d, w, such as 36h, not {duration!r}.")
    return float(match[1]) * units[match[2]]


def absolute_place(place: str, folder: Path) -> str:
    place = place.removeprefix("file://")
    return place if "://" in place else os.path.normpath(folder / Path(place).expanduser())
