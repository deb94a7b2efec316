"""`chunkwise check`."""

import argparse

from chunkwise.cli.options import SUSPECTS_HELP, Commands, add_command, add_flags, from_flags
from chunkwise.cli.printing import labelled, print_json, print_table, warn
from chunkwise.pipeline.core.errors import redact
from chunkwise.pipeline.data.formats.labelling.agreement import Agreement
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.settings import SOURCE_HELP, TEST_HELP

_BAR_WIDTH = 30
_FIELDS = ("numbers", "categories", "dates")


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "check", _check, "Show how a source is read, and what is wrong with it.")
    parser.add_argument("--suspects", metavar="FILE", help=SUSPECTS_HELP)
    parser.add_argument("--encoder", help="Find the suspects with this encoder, or faster with none.")
    parser.add_argument(
        "--disputed", metavar="FILE", help="Write the tasks on which the annotators disagree to this file."
    )
    add_source_flags(parser)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--test", metavar="SOURCE", help=TEST_HELP)
    add_flags(
        parser,
        DataSettings,
        common=("text_column", "label_column", "exclude_columns", "all_columns", "multi_label"),
    )


def _check(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.commands.check import check_source

    settings = from_flags(DataSettings, options)
    result = check_source(
        options.source, options.test, settings, options.suspects, options.encoder, options.disputed
    )
    if options.json:
        print_json(result)
    else:
        lengths, unit = result.lengths, "characters" if result.columns.kind.is_plain_text else "bytes"
        spread = f"median {lengths.median:,}, 95% within {lengths.p95:,}"
        duplicates = f"{result.duplicates:,} rows; {result.conflicts:,} inputs with conflicting labels"
        rows = [
            *(("read", f"{file}: {form}") for file, form in result.files.items()),
            *(
                (role if role in _FIELDS else f"{role} column", names)
                for role, names in result.columns.by_role().items()
            ),
            *labelled("left out", [f"{name}: {reason}" for name, reason in result.left_out.items()]),
            *labelled("read as empty", result.columns.blanks),
            ("rows", f"{result.rows:,} ({result.split}), with {result.target} a row"),
            *labelled(
                "unlabelled", [f"{result.unlabelled:,} texts to learn from"] if result.unlabelled else []
            ),
            ("lengths", f"{lengths.min:,} to {lengths.max:,} {unit}; {spread}"),
            ("duplicates", duplicates),
            ("fingerprint", result.fingerprint),
        ]
        if options.suspects:
            rows.append(("suspects", f"{result.suspects:,} rows, in {redact(options.suspects)}"))
        print_table(rows)
        print()
        _print_labels(result.labels, result.rows)
        if result.agreement:
            _print_agreement(result.agreement, options.disputed)
    warn(result.warnings)


def _print_labels(labels: dict[str, int], total: int) -> None:
    most, total = max([1, *labels.values()]), max(total, 1)
    rows = [
        (label, f"{count:,}", f"{count / total:.1%}", "#" * round(_BAR_WIDTH * count / most))
        for label, count in sorted(labels.items(), key=lambda each: -each[1])
    ]
    print_table([("label", "rows", "share", ""), *rows])


def _print_agreement(found: Agreement, file: str | None) -> None:
    kappa = "" if found.kappa is None else f" (kappa {found.kappa:.2f})"
    print(f"\nOn {found.tasks:,} shared tasks, two annotators agree {found.share:.1%} of the time{kappa}.")
    if found.disputed:
        where = f"They are in {redact(file)}." if file else "--disputed FILE writes them out."
        print(f"Disputed tasks: {found.disputed:,}. {where}")
    for title, each in (("label", found.labels), ("annotator", found.annotators)):
        rows = [(name, f"{agreed.tasks:,}", f"{agreed.share:.1%}") for name, agreed in each.items()]
        print()
        print_table([(title, "tasks", "agreement"), *rows])
