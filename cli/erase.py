"""`chunkwise erase`."""

import argparse

from chunkwise.cli.cache import add_work_folder_flag, work_folder_of
from chunkwise.cli.options import Commands, add_command, positive
from chunkwise.cli.printing import print_json


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "erase",
        _erase,
        "Remove a model's earlier versions and every other copy of its earlier rows. This cannot be undone.",
    )
    parser.add_argument("name", metavar="NAME", help="Erase the earlier rows of this model.")
    parser.add_argument(
        "--before",
        metavar="VERSION",
        type=positive,
        required=True,
        help="Keep this version and later ones. Give the first that was trained without the rows.",
    )
    add_work_folder_flag(parser)


def _erase(options: argparse.Namespace) -> None:
    from chunkwise.flows.decisions import locked
    from chunkwise.flows.erasing import erase
    from chunkwise.pipeline.registry.versions import Registry
    from chunkwise.pipeline.store.outputs import Store

    registry = Registry()
    with locked(registry, options.name):
        removed = erase(registry, options.name, options.before, {Store().root, work_folder_of(options)})
    if options.json:
        print_json({"name": options.name, "removed": removed})
    else:
        for number in removed:
            print(f"Removed {options.name}/{number}.")
        print("Removed the caches, the logs and the databases' backups.")
