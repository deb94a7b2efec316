"""`chunkwise status`."""

import argparse
from typing import TYPE_CHECKING

from chunkwise.cli.options import Commands, add_command
from chunkwise.cli.printing import labelled, print_json, print_table, printable, warn

if TYPE_CHECKING:
    from chunkwise.flows.stack.run_history import LastRun
    from chunkwise.flows.stack.status import ModelStatus


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "status",
        _status,
        "Show each model's champion, its last and next run, and what waits for you.",
    )
    parser.add_argument("name", metavar="NAME", nargs="?", help="Show only the model of this name.")


def _status(options: argparse.Namespace) -> None:
    from chunkwise.flows.stack.status import read_status

    status = read_status(options.name)
    if options.json:
        print_json(status)
    elif not status.models:
        print("No models yet. Train one with `chunkwise train SOURCE`.")
    else:
        for number, model in enumerate(status.models):
            if number:
                print()
            print(printable(model.name))
            print_table([("", *row) for row in _rows_of(model)])
    warn(status.warnings)


def _rows_of(model: "ModelStatus") -> list[tuple[str, str]]:
    from chunkwise.flows.stack.status import when

    champion = model.champion
    return [
        ("champion", f"version {champion.version}: {champion.test_line}" if champion else "none"),
        *labelled("live", model.live.lines() if model.live else []),
        *labelled("last run", _lines_of(model, model.last_run) or ["none"]),
        ("next run", when(model.next_run.due) if model.next_run else "none is scheduled"),
        *labelled("last drift run", _lines_of(model, model.last_drift_run)),
        *([("next drift run", when(model.next_drift_run.due))] if model.next_drift_run else []),
        *labelled(
            "hold", [f"[{each.check}] {each.sentence}" for each in model.hold.findings] if model.hold else []
        ),
        *labelled("waits for you", model.waiting or ["nothing"]),
    ]


def _lines_of(model: "ModelStatus", run: "LastRun | None") -> list[str]:
    from chunkwise.flows.stack.status import when

    if not run:
        return []
    return [f"{when(run.started)}: {model.outcome_of(run)}", *model.reason_of(run)]
