"""`chunkwise feedback`."""

import argparse

from chunkwise.cli.options import Commands, add_command, add_flags, from_flags
from chunkwise.cli.printing import print_json, warn
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.settings import MODEL_HELP, TRUST_HELP


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "feedback", _feedback, "Add a file of true labels to a server's log.")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("log", metavar="LOG", help="Add them to this folder of `serve --log`.")
    parser.add_argument(
        "source", metavar="SOURCE", help="Read the columns prediction_id and label from this source."
    )
    parser.add_argument("--label-column", metavar="COLUMN", help="Read the label from this column.")
    parser.add_argument("--trust-code", action="store_true", help=TRUST_HELP)
    add_flags(parser, FormSettings, common=(), without=("text_column",))


def _feedback(options: argparse.Namespace) -> None:
    from chunkwise.pipeline import load_model
    from chunkwise.pipeline.commands.feedback import add_feedback
    from chunkwise.pipeline.data.traffic.feedback import unmatched_warnings
    from chunkwise.pipeline.data.traffic.log_folder import LogFolder

    log, settings = LogFolder.existing(options.log), from_flags(DataSettings, options)
    receipt = add_feedback(
        load_model(options.model, trust_code=options.trust_code), log, options.source, settings
    )
    warn(unmatched_warnings(len(receipt.unmatched)))
    if receipt.new_labels:
        warn([f"The model does not know these labels: {listed(receipt.new_labels)}."])
    if options.json:
        print_json(receipt)
    else:
        print(f"Added {receipt.accepted:,} new or changed labels.")
