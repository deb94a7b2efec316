"""`chunkwise cache`."""

import argparse
from pathlib import Path

from chunkwise.cli.options import Commands, add_command
from chunkwise.cli.printing import print_json, print_table
from chunkwise.pipeline.core.setting_fields import absolute_place


def add_parser(commands: Commands) -> None:
    parent = commands.add_parser("cache", help="Show or free the disk space that the cache takes.")
    actions = parent.add_subparsers(required=True, metavar="ACTION")
    show = add_command(actions, "show", _report, "Show the space that the cache takes.")
    show.set_defaults(prune=False)
    prune = add_command(
        actions, "prune", _report, "Free space, but keep what live runs and each model's last two runs use."
    )
    prune.set_defaults(prune=True)
    prune.add_argument(
        "--all",
        action="store_true",
        help="Keep only what live runs use. Downloaded data sets and vectors go too.",
    )
    for parser in (show, prune):
        add_work_folder_flag(parser)


def add_work_folder_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--work-dir", metavar="DIR", help="Use this work folder. The default is the one in the home folder."
    )


def work_folder_of(options: argparse.Namespace) -> str:
    from chunkwise.pipeline.store.outputs import Store

    return Store(options.work_dir and absolute_place(options.work_dir, Path.cwd())).root


def _report(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.store.pruning import prune, usage

    root = work_folder_of(options)
    sizes = before = usage(root)
    if options.prune:
        prune(root, everything=options.all)
        sizes = usage(root)
    total, freed = sum(sizes.values()), max(sum(before.values()) - sum(sizes.values()), 0)
    if options.json:
        print_json({"work_dir": root, "bytes": sizes, "total_bytes": total, "freed_bytes": freed})
        return
    rows = {kind: size for kind, size in sizes.items() if size} | {"total": total}
    if options.prune:
        rows["freed"] = freed
    print(root)
    print_table([(kind, f"{size / 1e6:10,.1f} MB") for kind, size in rows.items()])
