"""Flags that several commands share, and the flags made from `Settings`."""

import argparse
import tomllib
from collections.abc import Callable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, TypeAlias

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.settings import DATA, GATE, RECIPE, RUN, Settings, flag_of, type_of

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Command = Callable[[argparse.Namespace], int | None]

MODEL_HELP = "NAME (its champion), NAME@ALIAS, NAME/VERSION, or an exported folder"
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


def add_column_flags(parser: argparse.ArgumentParser, *roles: str) -> None:
    for role in roles:
        parser.add_argument(
            f"--{role}-column", metavar="C", help=f"the column of {role}s; else found by name or content"
        )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE [options]"
    parser.add_argument(
        "--config", metavar="FILE.toml", type=Path, help="settings by name; flags win over it"
    )
    groups = {group: parser.add_argument_group(title) for group, title in _GROUP_TITLES.items()}
    for setting in fields(Settings):
        kind, group, help = type_of(setting), groups[setting.metadata["group"]], setting.metadata["help"]
        if setting.default is MISSING:
            group.add_argument(setting.name, nargs="?", metavar=flag_of(setting.name), help=help)
            continue
        if setting.default is not None:
            help += f" (default: {setting.default})"
        choices = setting.metadata.get("choices")
        metavar = (
            "|".join(choices)
            if choices
            else {int: "N", float: "X"}.get(kind, setting.name.rpartition("_")[2].upper())
        )
        options: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction} if kind is bool else {"type": kind, "metavar": metavar}
        )
        group.add_argument(flag_of(setting.name), help=help, **options)


def settings_from(options: argparse.Namespace) -> Settings:
    flags = {each.name: getattr(options, each.name) for each in fields(Settings)}
    flags = {name: value for name, value in flags.items() if value is not None}
    from_file = _read_config(options.config) if options.config else {}
    if flags.keys() & {"workers", "scheduler"}:  # either flag replaces the file's choice of cluster
        from_file = {name: value for name, value in from_file.items() if name not in ("workers", "scheduler")}
    settings = Settings.from_mapping(from_file | flags)
    if options.config:  # paths in the file are relative to the file
        settings = Settings(**vars(settings.anchored(options.config.absolute().parent)) | flags)
    return settings.anchored(Path.cwd())


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"--config {path} cannot be read: {error}") from error
    return {name.replace("-", "_"): value for name, value in values.items()}
