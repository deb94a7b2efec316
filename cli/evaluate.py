"""`chunkwise evaluate`."""

import argparse
from typing import TYPE_CHECKING

from chunkwise.cli.options import SUSPECTS_HELP, Commands, add_command, add_flags, from_flags
from chunkwise.cli.printing import print_json, print_table, printable, warn
from chunkwise.pipeline.core.errors import cut_short, redact
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.settings import FALSE_ALARMS_HELP, MODEL_HELP, TRUST_HELP

if TYPE_CHECKING:
    from chunkwise.pipeline.commands.evaluate import EvaluationResult
    from chunkwise.pipeline.commands.evaluate_log import LogResult, ShadowScores

_SHOWN_ROWS, _SHOWN_CHARACTERS = 10, 70
_IGNORED = (
    *("group_column", "time_column", "strip_mail", "split_by", "labels", "use_unlabelled"),
    *("numeric_columns", "categorical_columns", "date_columns", "exclude_columns", "all_columns"),
)


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", _evaluate, "Measure how well a model does on labelled rows.")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="Use all rows of this source, its test part if it has one, or the answers in a server's log.",
    )
    parser.add_argument(
        "--against",
        metavar="OTHER",
        help="Compare with another model, or with a file of another system's predictions.",
    )
    parser.add_argument("--suspects", metavar="FILE", help=SUSPECTS_HELP)
    parser.add_argument(
        "--disagreements",
        metavar="FILE",
        help="Write the logged rows on which a shadow disagrees to this file.",
    )
    parser.add_argument("--false-alarms", metavar="X", type=float, help=FALSE_ALARMS_HELP)
    parser.add_argument("--trust-code", action="store_true", help=TRUST_HELP)
    add_flags(parser, DataSettings, common=("text_column", "label_column", "slice_column"), without=_IGNORED)


def _evaluate(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.commands.evaluate import Request, evaluate_model
    from chunkwise.pipeline.commands.evaluate_log import LogResult

    request = Request._make(getattr(options, name) for name in Request._fields)
    result = evaluate_model(request, from_flags(DataSettings, options))
    warn(result.warnings)
    if options.json:
        print_json(result)
    elif isinstance(result, LogResult):
        _print_log(result)
    else:
        _print_labels(result)
        _print_totals(result, options)


def _print_labels(result: "EvaluationResult") -> None:
    from chunkwise.pipeline.metrics.standard import most_confused

    per_label = [
        (label, scores.rows, f"{scores.precision:.1%}", f"{scores.recall:.1%}", f"{scores.f1:.1%}")
        for label, scores in result.per_label.items()
    ]
    print_table([("label", "rows", "precision", "recall", "F1"), *per_label])
    if confusions := most_confused(result.confusion):
        print()
        print_table([("true label", "taken for", "rows"), *confusions])


def _print_totals(result: "EvaluationResult", options: argparse.Namespace) -> None:
    from chunkwise.pipeline.metrics.calibration import confidence_line
    from chunkwise.pipeline.metrics.standard import shown, shown_gain

    if slices := result.slices:
        print()
        rows = [(value or "(empty)", each.rows, each) for value, each in slices.items()]
        print_table([(options.slice_column, "rows", ""), *rows])
    print(f"\n{result.line(result.intervals)} on {result.rows:,} rows")
    print(confidence_line(result.calibration_error, result.routing))
    if result.out_of_scope:
        print(result.out_of_scope)
    if other := result.against:
        print()
        compared = [
            (
                result.name_of(metric),
                shown(metric, result.of(metric)),
                shown(metric, other.of(metric)),
                shown_gain(metric, gain),
            )
            for metric, gain in other.gain.items()
        ]
        alone = ("alone right", f"{other.only_model_right:,}", f"{other.only_other_right:,}", "")
        print_table([("", options.model, redact(options.against), "gain"), *compared, alone])


def _print_log(result: "LogResult") -> None:
    from chunkwise.pipeline.metrics.standard import most_confused

    if confusions := most_confused(result.confusion):
        print_table([("true label", "taken for", "rows"), *confusions])
        print()
    rows = [
        (f"version {each.version}", each.day or "all days", each) for each in [*result.days, *result.versions]
    ]
    print_table(rows + ([("all versions", "all days", result.total)] if result.versions[1:] else []))
    if result.fall:
        print(f"\n{result.fall}")
    for shadow in result.shadows:
        _print_shadow(shadow)


def _print_shadow(shadow: "ShadowScores") -> None:
    print(
        f"\nThe shadow {printable(shadow.model)} disagrees on {shadow.disagreements:,} of {shadow.rows:,} "
        f"rows: {shadow.share:.1%} ({shadow.interval.low:.1%} to {shadow.interval.high:.1%})."
    )
    if shadow.served_right + shadow.shadow_right + shadow.neither_right:
        print(
            f"Where those have a label, the served answer was right on {shadow.served_right:,}, the shadow "
            f"on {shadow.shadow_right:,} and neither on {shadow.neither_right:,}.\n"
            "If people label mostly the wrong answers, that favours the shadow."
        )
    if rows := [
        (each.served, each.shadow, each.label or "", cut_short(each.input, _SHOWN_CHARACTERS))
        for each in shadow.examples[:_SHOWN_ROWS]
    ]:
        print()
        print_table([("served", "shadow", "label", "input"), *rows])
