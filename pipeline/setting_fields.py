"""How a setting is declared and checked. Flags, config keys and flow parameters are made from the fields."""

import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, Self, get_args

from chunkwise.pipeline.errors import InputError

DATA, RECIPE, GATE, RUN = "data", "recipe", "gate", "run"  # only the first two can change the weights


def setting(group: str, default: Any, help: str, **limits: Any) -> Any:
    """`limits` are `choices`, `least`, `most`, `above`, `below`, `several` (joined by commas), a `word` that
    may stand for the number, and `by_model` (each kind of model gives the default, or refuses it)."""
    return field(
        default=default, kw_only=default is not MISSING, metadata={"group": group, "help": help, **limits}
    )


@dataclass(frozen=True)
class Declared:
    """Settings that are checked when they are made."""

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, _checked(each, getattr(self, each.name)))

    @classmethod
    def declared(cls) -> list[Field[Any]]:
        """The fields, the required ones first."""
        return sorted(fields(cls), key=lambda each: each.default is not MISSING)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        for name in values.keys() - set(known):
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))
            raise InputError(f"There is no setting {name!r}.{hint}")
        for each in fields(cls):
            if each.default is MISSING and each.name not in values:
                raise InputError(f"No {each.name} was given. It is {each.metadata['help']}.")
        return cls(**values)

    @classmethod
    def part_of(cls, settings: "Declared") -> Self:
        return cls(**{each.name: getattr(settings, each.name) for each in fields(cls)})

    def group(self, name: str) -> dict[str, Any]:
        return {
            each.name: getattr(self, each.name) for each in self.declared() if each.metadata["group"] == name
        }


def flag_of(setting: Field[Any]) -> str:
    return setting.name.upper() if setting.default is MISSING else "--" + setting.name.replace("_", "-")


def type_of(setting: Field[Any]) -> type:
    """The setting's type, without `| None`."""
    return next(iter(get_args(setting.type)), setting.type)  # type: ignore[return-value]


def _checked(setting: Field[Any], value: Any) -> Any:
    kind, limits, flag = type_of(setting), setting.metadata, flag_of(setting)
    if value is None and setting.default is None:
        return None
    if "word" in limits and isinstance(value, str):
        if value == limits["word"]:
            return value
        value = int(value) if value.isdecimal() and len(value) < 19 else value
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif setting.metadata.get("several") and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    elif hasattr(value, "dtype") and getattr(value, "ndim", 1) == 0:  # a NumPy scalar
        value = value.item()
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or value == "" or (isinstance(value, float) and not math.isfinite(value)):
        wanted = {str: "some text", int: "a whole number", float: "a number", bool: "true or false"}[kind]
        wanted += f" or {limits['word']}" if "word" in limits else ""
        raise InputError(f"{flag} must be {wanted}, not {value!r}.")
    if value not in limits.get("choices", [value]):
        raise InputError(f"{flag} must be one of {', '.join(limits['choices'])}, not {value!r}.")
    for limit, words, holds in (
        ("least", "at least", lambda bound: value >= bound),
        ("most", "at most", lambda bound: value <= bound),
        ("above", "above", lambda bound: value > bound),
        ("below", "below", lambda bound: value < bound),
    ):
        if limit in limits and not holds(limits[limit]):  # type: ignore[no-untyped-call]
            raise InputError(f"{flag} must be {words} {limits[limit]}, not {value}.")
    return value
