"""`chunkwise score`."""

import argparse

from chunkwise.cli.options import Commands, add_command, add_run_settings, run_settings
from chunkwise.cli.printing import print_json, print_table, seconds_line
from chunkwise.pipeline.data.fetch.urls import is_url
from chunkwise.pipeline.predict import model_folder
from chunkwise.pipeline.settings import ScoringSettings


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "score", _score, "Label a large source on the Dask cluster, as a flow.")
    add_run_settings(parser, ScoringSettings, common=("text_column", "top", "trust_code", "workers"))


def _score(options: argparse.Namespace) -> None:
    settings = run_settings(ScoringSettings, options)
    from chunkwise.flows.stack.hosting import hosted
    from chunkwise.pipeline.data.fetch.overwriting import refuse_to_replace

    if not is_url(settings.output):  # A URL may need --secret, so it waits for the flow's first step.
        refuse_to_replace(settings.output, [settings.source, model_folder(settings.model), options.config])
    with hosted(settings):
        from chunkwise.flows.score import score

        result = score.run_hosted()
    if options.json:
        print_json(result)
        return
    unsure = f", {result['unsure']:,} of them unsure" if result["unsure"] else ""
    print(f"{result['name']}/{result['version']} labelled {result['rows']:,} rows{unsure}")
    print_table([("output", result["output"]), ("seconds", seconds_line(result["seconds"]))])
