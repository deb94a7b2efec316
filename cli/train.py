"""`chunkwise train`."""

import argparse
from contextlib import ExitStack
from typing import Any

from chunkwise.cli.options import Commands, add_command, add_run_settings, run_settings
from chunkwise.cli.printing import metrics_line, print_json, print_table, printable, seconds_line
from chunkwise.pipeline.environment import starting_up
from chunkwise.pipeline.errors import HeldError
from chunkwise.pipeline.settings import Settings

HELD_STATUS = 3


def add_parser(commands: Commands) -> None:
    add_run_settings(add_command(commands, "train", _train, "train, validate and register a model"), Settings)


def _train(options: argparse.Namespace) -> int:
    settings = run_settings(Settings, options)
    from chunkwise.flows.hosting import hosted

    with ExitStack() as stack:
        with starting_up():
            stack.enter_context(hosted(settings))
            from chunkwise.flows.train import train
        try:
            result, status = train(**vars(settings)), 0
        except HeldError as held:
            result, status = held.result, HELD_STATUS
    (print_json if options.json else _print_result)(result)
    return status


def _print_result(result: dict[str, Any]) -> None:
    from chunkwise.pipeline.evaluation.calibration import confidence_line

    if result["version"] is None:
        print(f"{result['name']}: {result['outcome']}, with no version\n{printable(result['reason'])}")
        return
    print(f"{result['name']}/{result['version']}: {result['outcome']}")
    print_table(
        [
            ("reason", result["reason"]),
            ("test", f"{metrics_line(result['test'])} on {result['rows']['test']:,} rows"),
            ("baseline", metrics_line(result["baseline"])),
            ("confidence", confidence_line(result)),
            ("seconds", seconds_line(result["seconds"])),
            ("report", result["report"]),
        ]
    )
