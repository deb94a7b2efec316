"""`chunkwise train`."""

import argparse

from chunkwise.cli.options import Commands, add_command, add_run_settings, run_settings
from chunkwise.cli.printing import labelled, print_findings, print_json, print_table, printable, seconds_line
from chunkwise.pipeline.core.errors import HeldError, PublicJson
from chunkwise.pipeline.core.records import narrowed_to
from chunkwise.pipeline.settings import Settings

HELD_STATUS = 3
_COMMON = (
    "name",
    "text_column",
    "label_column",
    "exclude_columns",
    "multi_label",
    "labels",
    "feedback",
    "test",
    "time_column",
    "effort",
    "target_precision",
    "workers",
)
_EXAMPLES = (
    "chunkwise train tickets.csv --name routing",
    "chunkwise train tickets.csv --text-column subject,body --label-column queue",
    "chunkwise train inbox.csv --labels queues.csv    # needs no labelled rows",
    "chunkwise train customers.csv --label-column Churn --name churn",
    "chunkwise train demo --effort fast --vectors corpus    # needs no download",
)


def add_parser(commands: Commands) -> None:
    help = "Train a model, test it, and make it champion if it is good enough."
    add_run_settings(add_command(commands, "train", _train, help, examples=_EXAMPLES), Settings, _COMMON)


def _train(options: argparse.Namespace) -> int:
    settings = run_settings(Settings, options)
    from chunkwise.flows.stack.hosting import hosted

    with hosted(settings):
        from chunkwise.flows.train import train  # Bad input is refused before Prefect loads.

        try:
            result, status = train.run_hosted(), 0
        except HeldError as held:
            result, status = held.result, HELD_STATUS
    (print_json if options.json else _print_result)(result)
    return status


def _print_result(public: PublicJson) -> None:
    from chunkwise.pipeline.gate.verdict import explained, paragraphs_of
    from chunkwise.pipeline.metrics.calibration import confidence_line
    from chunkwise.pipeline.predict.classifier import UNTESTED
    from chunkwise.pipeline.run import RegisteredResult, TrainResult

    if public["version"] is None:
        print(f"{public['name']}: {public['outcome']}, with no version\n{printable(public['reason'])}")
        return
    run = narrowed_to(public, RegisteredResult)
    reason = labelled("reason", paragraphs_of(run.reason))
    feedback = [("feedback", run.feedback)] if run.feedback else []
    ending = [("seconds", seconds_line(public["seconds"])), ("report", run.report)]
    print(f"{run.name}/{run.version}: {explained(run.outcome)}")
    if public["test"] is None:
        print_table([*reason, ("test", UNTESTED), *feedback, *ending])
        return
    result = narrowed_to(public, TrainResult)
    had_a_choice = result.encoder or result.candidates[1:]
    print_table(
        [
            *reason,
            *(("model", each.name) for each in result.candidates if each.chosen and had_a_choice),
            ("test", f"{result.test.line(result.intervals)} on {result.scored_rows:,} rows"),
            *([("refit", result.refit)] if result.refit else []),
            *feedback,
            ("baseline", result.baseline),
            ("confidence", confidence_line(result.calibration_error, result.routing)),
            *([("scope", result.out_of_scope)] if result.out_of_scope else []),
            *ending,
        ]
    )
    if result.slices:
        print()
        slices = [
            (name or "(empty)", f"{each.rows:,}", f"{each.scored_rows:,}", *each.shown)
            for name, each in result.slices.items()
        ]
        print_table([("slice", "rows", "scored", "this model", "the champion"), *slices])
    print_findings(result.findings)
