"""Flags that several commands share, and the flags made from the settings classes."""

import argparse
import functools
import tomllib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import Declared, Setting
from chunkwise.pipeline.settings import FlowSettings

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Command = Callable[[argparse.Namespace], int | None]
D = TypeVar("D", bound=Declared)
S = TypeVar("S", bound=FlowSettings)

SUSPECTS_HELP = "Write the rows whose labels are likeliest to be wrong to this file."


def add_command(
    commands: Commands,
    name: str,
    command: Command,
    help: str,
    json: bool = True,
    examples: Sequence[str] = (),
) -> argparse.ArgumentParser:
    # Abbreviations are refused, because a flag added later could make them ambiguous.
    parser = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
    parser.set_defaults(command=command)
    if examples:
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        parser.epilog = "\n  ".join(["examples:", *examples])
    if json:
        parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def port_number(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"must be from 0 to 65535, not {text!r}")
    return int(text)


class _HelpAll(argparse.Action):
    """Prints the help with the flags that `--help` hides. `const` has each of those, with its text."""

    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **also_unused: Any) -> None:
        for flag, help in self.const.items():
            flag.help = help
        parser.print_help()
        parser.exit()


def add_flags(
    parser: argparse.ArgumentParser,
    kind: type[Declared],
    common: Collection[str] = (),
    without: Collection[str] = (),
) -> None:
    """Add a flag for each setting. `--help` shows the `common` ones, and `--help-all` the others too."""
    group_of = functools.cache(parser.add_argument_group)
    hidden = {}
    for setting in kind.declared():
        if setting.is_required:  # It may be left out here, because a config file may give it.
            parser.add_argument(setting.name, nargs="?", metavar=setting.flag, help=setting.help)
        elif setting.name in common:
            _add_flag(parser, setting)
        elif setting.name not in without:
            flag = _add_flag(group_of(setting.group), setting)
            hidden[flag] = flag.help
            flag.help = argparse.SUPPRESS
    parser.add_argument(
        "--help-all", action=_HelpAll, nargs=0, const=hidden, help="Show the less common options too."
    )


def from_flags(kind: type[D], options: argparse.Namespace) -> D:
    return kind.from_values(_given(kind, options), Path.cwd())


def add_run_settings(
    parser: argparse.ArgumentParser, kind: type[FlowSettings], common: Collection[str] = ()
) -> None:
    required = [setting.flag for setting in kind.declared() if setting.is_required]
    parser.usage = f"%(prog)s {' '.join(required)} [options]"
    parser.add_argument(
        "--config", metavar="FILE.toml", type=Path, help="Read settings from this file. A flag overrides it."
    )
    add_flags(parser, kind, common)


def run_settings(kind: type[S], options: argparse.Namespace) -> S:
    flags, from_file = _given(kind, options), _read_config(options.config) if options.config else {}
    if flags.keys() & {"workers", "scheduler"}:  # Either flag replaces the file's choice of cluster.
        from_file = {name: value for name, value in from_file.items() if name not in ("workers", "scheduler")}
    if options.config:
        from_file = kind.anchored(from_file, options.config.absolute().parent)
    return kind.from_values(from_file | flags, Path.cwd())


def _add_flag(group: "argparse._ActionsContainer", setting: Setting) -> argparse.Action:
    shown = (
        {True: "yes", False: "no"}[setting.default] if isinstance(setting.default, bool) else setting.default
    )
    help = setting.help + ("" if shown is None else f" (default: {shown})")
    if setting.type is bool:
        return group.add_argument(setting.flag, help=help, action=argparse.BooleanOptionalAction)
    placeholder = {int: "N", float: "X"}.get(setting.type, setting.name.rpartition("_")[2].upper())
    return group.add_argument(
        setting.flag,
        help=help,
        action="append" if setting.is_list else "store",
        type=str if setting.word else setting.type,
        metavar="|".join(setting.choices or filter(None, [placeholder, setting.word])),
    )


def _given(kind: type[Declared], options: argparse.Namespace) -> dict[str, object]:
    flags = {each.name: getattr(options, each.name, None) for each in kind.declared()}
    return {name: value for name, value in flags.items() if value is not None}


def _read_config(path: Path) -> dict[str, object]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"--config {path} cannot be read: {error}") from error
    return {name.replace("-", "_"): value for name, value in values.items()}
