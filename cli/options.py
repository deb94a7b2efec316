"""Flags that several commands share, and the flags made from the settings classes."""

import argparse
import tomllib
from collections.abc import Callable, Collection
from dataclasses import MISSING, Field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.setting_fields import DATA, GATE, RECIPE, RUN, Declared, flag_of, type_of
from chunkwise.pipeline.settings import RunSettings

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Command = Callable[[argparse.Namespace], int | None]
D = TypeVar("D", bound=Declared)
S = TypeVar("S", bound=RunSettings)

_GROUP_TITLES = {DATA: "data", RECIPE: "model and training", GATE: "gate", RUN: "running"}


def add_command(
    commands: Commands, name: str, command: Command, help: str, json: bool = True
) -> argparse.ArgumentParser:
    # No abbreviations: a later flag would make a script's ambiguous.
    parser = commands.add_parser(
        name, help=help, description=f"{help[0].upper()}{help[1:]}.", allow_abbrev=False
    )
    parser.set_defaults(command=command)
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def add_flags(parser: argparse.ArgumentParser, kind: type[Declared], without: Collection[str] = ()) -> None:
    groups = {group: parser.add_argument_group(title) for group, title in _GROUP_TITLES.items()}
    for setting in kind.declared():
        group = groups[setting.metadata["group"]]
        if setting.default is MISSING:  # a config file may give it
            group.add_argument(
                setting.name, nargs="?", metavar=flag_of(setting), help=setting.metadata["help"]
            )
        elif setting.name not in without:
            group.add_argument(flag_of(setting), **_flag_options(setting))


def from_flags(kind: type[D], options: argparse.Namespace) -> D:
    return kind.from_mapping(_given(kind, options))


def add_run_settings(parser: argparse.ArgumentParser, kind: type[RunSettings]) -> None:
    required = [flag_of(setting) for setting in kind.declared() if setting.default is MISSING]
    parser.usage = f"%(prog)s {' '.join(required)} [options]"
    parser.add_argument(
        "--config", metavar="FILE.toml", type=Path, help="settings by name; flags win over it"
    )
    add_flags(parser, kind)


def run_settings(kind: type[S], options: argparse.Namespace) -> S:
    flags = _given(kind, options)
    from_file = _read_config(options.config) if options.config else {}
    if flags.keys() & {"workers", "scheduler"}:  # either flag replaces the file's choice of cluster
        from_file = {name: value for name, value in from_file.items() if name not in ("workers", "scheduler")}
    settings = kind.from_mapping(from_file | flags)
    if options.config:  # paths in the file are relative to the file
        settings = replace(settings.anchored(options.config.absolute().parent), **flags)
    return settings.anchored(Path.cwd())


def _flag_options(setting: Field[Any]) -> dict[str, Any]:
    kind, choices = type_of(setting), setting.metadata.get("choices")
    help = setting.metadata["help"] + ("" if setting.default is None else f" (default: {setting.default})")
    if kind is bool:
        return {"help": help, "action": argparse.BooleanOptionalAction}
    metavar = {int: "N", float: "X"}.get(kind, setting.name.rpartition("_")[2].upper())
    if word := setting.metadata.get("word"):
        kind, metavar = str, f"{metavar}|{word}"
    action = "append" if setting.metadata.get("several") else "store"
    return {"help": help, "action": action, "type": kind, "metavar": "|".join(choices or [metavar])}


def _given(kind: type[Declared], options: argparse.Namespace) -> dict[str, Any]:
    flags = {each.name: getattr(options, each.name, None) for each in kind.declared()}
    return {name: value for name, value in flags.items() if value is not None}


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"--config {path} cannot be read: {error}") from error
    return {name.replace("-", "_"): value for name, value in values.items()}
