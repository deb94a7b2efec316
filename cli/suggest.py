"""`chunkwise suggest`."""

import argparse
from pathlib import Path

from chunkwise.cli.options import Commands, add_command, add_flags, from_flags, positive
from chunkwise.cli.printing import print_json, warn
from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.core.setting_fields import absolute_place
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.predict import model_folder
from chunkwise.pipeline.settings import MODEL_HELP, TRUST_HELP

_LABEL_STUDIO, _CONFIG_ENDING = ".json", ".interface.xml"


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands, "suggest", _suggest, "Pick the unlabelled rows that are most worth labelling."
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "source", metavar="SOURCE", help="Pick among the rows of this source that have no label."
    )
    parser.add_argument(
        "--rows", metavar="N", type=positive, default=100, help="Pick this many. (default: %(default)s)"
    )
    parser.add_argument(
        "--output",
        metavar="FILE",
        required=True,
        help="Write them to this new .csv, .jsonl or .parquet file, or to a .json file for Label Studio.",
    )
    parser.add_argument("--label-column", metavar="COLUMN", help="Look for a row's label in this column.")
    parser.add_argument("--trust-code", action="store_true", help=TRUST_HELP)
    add_flags(parser, FormSettings, common=("text_column",))


def _suggest(options: argparse.Namespace) -> None:
    from chunkwise.pipeline import load_model
    from chunkwise.pipeline.commands.suggest import Picker
    from chunkwise.pipeline.data.fetch.opening import open_source
    from chunkwise.pipeline.data.fetch.overwriting import refuse_to_replace
    from chunkwise.pipeline.data.formats.context import Reading
    from chunkwise.pipeline.data.formats.writing import write_batches, writer_for
    from chunkwise.pipeline.data.rows.unlabelled import unlabelled_batches
    from chunkwise.pipeline.registry.picks import record_picks
    from chunkwise.pipeline.registry.version_files import learned_rows
    from chunkwise.pipeline.registry.versions import Registry
    from chunkwise.pipeline.store import files

    output = absolute_place(options.output, Path.cwd())
    if not (is_for_label_studio := output.lower().endswith(_LABEL_STUDIO)):
        writer_for(output)
    refuse_to_replace(output, [options.source, model_folder(options.model)])
    if files.filesystem(output).exists(output):
        raise InputError(f"{redact(output)} exists already, and may hold someone's labels. Name a new file.")
    reading = Reading(from_flags(FormSettings, options))
    with open_source(options.source, selection=reading.form) as source:
        model = load_model(options.model, trust_code=options.trust_code)
        registry = Registry()
        version = None if model_folder(options.model) else registry.version_of(model)
        known = learned_rows(registry, version) if version else None
        picker = Picker(model, options.rows, known, options.label_column)
        picker.note_labelled(unlabelled_batches(source, model.columns, reading))
        for batch in unlabelled_batches(source, model.columns, reading):
            picker.add(batch)
    if not (picked := picker.picked()):
        raise InputError(
            f"None of the {picker.rows:,} rows of {source.name} is left to label. Each has a label, or is a "
            "row that the model was made from. Give a source with new rows, or check --label-column."
        )
    if version:
        record_picks(registry, version, [each.key for each in picked])
    config = None
    if is_for_label_studio:
        config = output[: -len(_LABEL_STUDIO)] + _CONFIG_ENDING
        picker.write_for_label_studio(picked, output, config)
    else:
        write_batches(map(picker.to_fill_in, picked), output)
    warn(reading.warnings)
    if options.json:
        print_json(
            {
                "rows": len(picked),
                "unlabelled": picker.unlabelled,
                "output": redact(output),
                "labelling_config": config and redact(config),
            }
        )
        return
    print(f"Picked {len(picked):,} of {picker.unlabelled:,} unlabelled rows, into {redact(options.output)}.")
    if config:
        print(f"Import that into a Label Studio project whose labelling interface is {redact(config)}.")
