"""`chunkwise models`."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from chunkwise.cli.options import Commands, add_command, positive
from chunkwise.cli.printing import labelled, print_json, print_table
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.registry import PROMOTE, ROLLBACK

_VERSION_HELP = "Give NAME for its champion, NAME@ALIAS or NAME/VERSION."


def add_parser(commands: Commands) -> None:
    parent = commands.add_parser("models", help="List, show, promote, roll back, export or prune models.")
    actions = parent.add_subparsers(required=True, metavar="ACTION")
    listing = add_command(actions, "list", _list, "List the registered versions.")
    listing.add_argument("name", metavar="NAME", nargs="?", help="List only the versions of this model.")
    show = add_command(actions, "show", _show, "Show one version, and which version was champion when.")
    show.add_argument("model", metavar="MODEL", help=_VERSION_HELP)
    promote = add_command(
        actions,
        "promote",
        partial(_change_champion, PROMOTE),
        "Make a version the champion, whatever the gate said.",
    )
    promote.add_argument("model", metavar="NAME/VERSION", help="Promote this version, such as routing/3.")
    rollback = add_command(
        actions, "rollback", partial(_change_champion, ROLLBACK), "Go back to the previous champion."
    )
    rollback.add_argument("model", metavar="NAME", help="Roll back the model of this name.")
    export = add_command(actions, "export", _export, "Copy a version to a folder that needs no registry.")
    export.add_argument("model", metavar="MODEL", help=_VERSION_HELP)
    export.add_argument("folder", metavar="FOLDER", type=Path, help="Create this folder.")
    prune = add_command(actions, "prune", _prune, "Remove old versions, except those that are still needed.")
    prune.add_argument("name", metavar="NAME", nargs="?", help="Prune only the model of this name.")
    prune.add_argument(
        "--keep",
        metavar="N",
        type=positive,
        required=True,
        help="Keep this many of each model's newest versions.",
    )
    prune.add_argument("--dry-run", action="store_true", help="Show what would go, and remove nothing.")


def _list(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.gate.verdict import KEPT, explained
    from chunkwise.pipeline.registry.listing import summary_of
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    if options.name:
        versions = registry.require_versions(options.name)
    else:
        versions = [version for name in registry.names() for version in registry.versions(name)]
    summaries = list(map(summary_of, versions))
    if options.json:
        print_json(summaries)
    elif summaries:
        rows = [
            (
                f"{each.name}/{each.version}",
                ", ".join(each.aliases),
                each.outcome or "unfinished",
                each.created,
                each.test_line,
            )
            for each in summaries
        ]
        print_table([("model", "aliases", "outcome", "created", "test"), *rows])
        if any(each.outcome == KEPT for each in summaries):
            print(f"\nSome versions were {explained(KEPT)}.")
    else:
        print("No models yet. Train one with `chunkwise train SOURCE`.")


def _show(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.gate.verdict import explained, paragraphs_of
    from chunkwise.pipeline.registry.listing import details_of
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    version = registry.find(options.model, or_latest=True)
    details = details_of(registry, version)
    if options.json:
        print_json(details)
        return
    print(version, *(f"@{alias}" for alias in version.aliases))
    settings = ", ".join(f"{name}={value}" for name, value in details.settings.items() if value is not None)
    plain = ("fingerprint", "weights_sha256", "prefect_flow_run_id", "report", "rounds")
    print_table(
        [
            ("created", details.created),
            ("outcome", explained(details.outcome or "unfinished")),
            *labelled("reason", paragraphs_of(details.reason or "")),
            ("test", details.test_line),
            ("rows", details.rows),
            ("labels", len(details.label_counts)),
            ("settings", settings),
            *((key, getattr(details, key)) for key in plain),
        ]
    )
    if details.history:
        print()
        changes = [(entry.since, entry.version, entry.by) for entry in details.history]
        print_table([("champion since", "version", "by"), *changes])


@contextmanager
def locked(name: str) -> Iterator[None]:
    from chunkwise.pipeline.registry.champions import promotion_lock
    from chunkwise.pipeline.registry.connection import own_server

    with ExitStack() as locks:
        if own_server():
            from chunkwise.flows.stack.prefect_api import lock_against_runs

            locks.enter_context(lock_against_runs(name))
        locks.enter_context(promotion_lock(name))
        yield


def _change_champion(by: str, options: argparse.Namespace) -> None:
    from chunkwise.pipeline.registry import champions
    from chunkwise.pipeline.registry.listing import summary_of
    from chunkwise.pipeline.registry.versions import Registry

    registry, model = Registry(), options.model
    named = registry.require_versions(model)[-1] if by == ROLLBACK else registry.find(model)
    with locked(named.name):
        before = registry.aliased(named.name)
        version = champions.previous_champion(registry, named.name) if by == ROLLBACK else named
        champions.make_champion(registry, version, by)
        version = registry.find(str(version))
    if options.json:
        print_json(to_plain(summary_of(version)) | {"previous": before.number if before else None})
    else:
        print(
            f"{version} is the champion"
            + (f", in place of {before}." if before and before.number != version.number else ".")
        )


def _export(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.registry.export.packaging import export_version
    from chunkwise.pipeline.registry.listing import summary_of
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    version = registry.find(options.model)
    export_version(registry, version, options.folder)
    if options.json:
        print_json(to_plain(summary_of(version)) | {"folder": str(options.folder.absolute())})
    else:
        print(f"Exported {version} to {options.folder}.")


def _prune(options: argparse.Namespace) -> None:
    from chunkwise.flows.erasing import erase_removed_holds
    from chunkwise.pipeline.gate.rivals import remembered_beside
    from chunkwise.pipeline.registry.pruning import prune_versions
    from chunkwise.pipeline.registry.versions import Registry

    registry, results = Registry(), []
    if options.name:
        registry.require_versions(options.name)
    for name in [options.name] if options.name else filter(registry.versions, registry.names()):
        with locked(name):
            results.append(prune_versions(registry, name, options.keep, remembered_beside, options.dry_run))
        if not options.dry_run:
            erase_removed_holds(registry, name)
    if options.json:
        print_json({"dry_run": options.dry_run, "models": results})
        return
    for each in results:
        for number in each.removed:
            print(f"{'Would remove' if options.dry_run else 'Removed'} {each.name}/{number}.")
        for number, reason in each.spared.items():
            print(f"{each.name}/{number} stays, because {reason}.")
    if not any(each.removed for each in results):
        print("There is nothing to remove.")
