"""`chunkwise drift`."""

import argparse
from typing import TYPE_CHECKING

from chunkwise.cli.options import Commands, add_command, add_run_settings, run_settings
from chunkwise.cli.printing import print_json, print_table, printable, warn
from chunkwise.cli.schedule import add_schedule_flags, make_schedule
from chunkwise.cli.train import HELD_STATUS
from chunkwise.pipeline.core.errors import HeldError, InputError, cut_short
from chunkwise.pipeline.core.records import narrowed_to
from chunkwise.pipeline.settings import DriftSettings

if TYPE_CHECKING:
    from chunkwise.pipeline.commands.drift import DriftResult

_SHOWN_CHARACTERS = 80
_AVERAGES = {
    "confidence": ("confidence", ".1%"),
    "unknown_words": ("unknown words", ".1%"),
    "out_of_scope": ("out of scope", ".1%"),
    "embeddings": ("likeness to training rows", ".2f"),
    "length": ("characters", ",.0f"),
    "brightness": ("brightness", ".0f"),
    "contrast": ("contrast", ".0f"),
}


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "drift",
        _drift,
        "Tell whether unlabelled rows differ from those that a model was made from.",
    )
    add_run_settings(parser, DriftSettings, common=("text_column", "since", "reference", "notify"))
    group = parser.add_argument_group("on a schedule")
    group.add_argument("--cron", help="Look at these times, such as '0 7 * * *', and not now.")
    add_schedule_flags(group)


def _drift(options: argparse.Namespace) -> int:
    settings = run_settings(DriftSettings, options)
    if options.cron:
        _warn_if_unknown(settings.model)
        make_schedule(settings, options, "looks for drift in")
        return 0
    if options.try_notify:
        raise InputError("--try-notify is for a schedule. Pass --cron too, or leave it out.")
    from chunkwise.pipeline.commands.drift import look_for_drift

    # Prefect takes seconds to start, so it runs only for the settings that need its blocks.
    result = _as_flow(settings) if settings.notify or settings.secret else look_for_drift(settings)
    (print_json if options.json else _print_result)(result)
    warn(result.warnings)
    return HELD_STATUS if result.drifted else 0


def _warn_if_unknown(model: str) -> None:
    """It is no error, because the model's first training may be scheduled for tonight."""
    from chunkwise.pipeline.registry.loading import names_a_folder
    from chunkwise.pipeline.registry.reading import quick_registry

    if not names_a_folder(model):
        try:
            quick_registry().find(model)
        except InputError as error:
            warn([f"The runs will fail until that model exists. {error}"])


def _as_flow(settings: DriftSettings) -> "DriftResult":
    from chunkwise.flows.stack.hosting import hosted
    from chunkwise.pipeline.commands.drift import DriftResult

    with hosted(settings):
        from chunkwise.flows.drift import drift

        try:
            return narrowed_to(drift.run_hosted(), DriftResult)
        except HeldError as drifted:
            return narrowed_to(drifted.result, DriftResult)


def _print_result(result: "DriftResult") -> None:
    print(f"{result.name}/{result.version}: {result.outcome.replace('_', ' ')}\n{printable(result.reason)}")
    for change in result.changes:
        print(f"\n{printable(change.description)}")
        if change.words:
            print(printable(f"  The commonest are: {', '.join(change.words)}."))
        examples = [
            ("", each.place, each.label, f"{each.probability:.2f}", cut_short(each.text, _SHOWN_CHARACTERS))
            for each in change.examples
        ]
        print_table(examples)
    if result.averages:
        print()
        rows = [
            (title, format(average.expected, form), format(average.found, form))
            for signal, (title, form) in _AVERAGES.items()
            if (average := result.averages.get(signal))
        ]
        print_table([("on average", "before", "now"), *rows])
