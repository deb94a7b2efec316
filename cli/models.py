"""`chunkwise models`."""

import argparse
import re
from pathlib import Path

from chunkwise.cli.options import Commands, add_command, positive
from chunkwise.cli.printing import labelled, print_findings, print_json, print_table, printable
from chunkwise.cli.train import HELD_STATUS
from chunkwise.pipeline.core.records import to_plain

_VERSION_HELP = "Give NAME for its champion, NAME@ALIAS or NAME/VERSION."


def add_parser(commands: Commands) -> None:
    parent = commands.add_parser(
        "models", help="List and show versions, decide on a hold, change the champion, export or prune."
    )
    actions = parent.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = add_command(actions, "list", _list, "List the registered versions.")
    listing.add_argument("name", metavar="NAME", nargs="?", help="List only the versions of this model.")
    show = add_command(actions, "show", _show, "Show one version, and which version was champion when.")
    show.add_argument("model", metavar="MODEL", help=_VERSION_HELP)
    accept = add_command(
        actions,
        "accept",
        _decide,
        "Accept the change that held a run, and compare its version with the champion.",
    )
    dismiss = add_command(
        actions, "dismiss", _decide, "Say that a held export was bad. The same data raises no alarm again."
    )
    for parser in (accept, dismiss):
        parser.add_argument("model", metavar="NAME", help="Decide on the waiting hold of this model.")
    promote = add_command(actions, "promote", _decide, "Make a version the champion, without any comparison.")
    promote.add_argument("model", metavar="NAME/VERSION", help="Promote this version, such as routing/3.")
    rollback = add_command(actions, "rollback", _decide, "Go back to the previous champion.")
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
    from chunkwise.pipeline.gate.verdict import explained
    from chunkwise.pipeline.registry import KEPT
    from chunkwise.pipeline.registry.listing import summaries_of
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    if options.name:
        registry.require_versions(options.name)
    names = [options.name] if options.name else registry.names()
    summaries = [each for name in names for each in summaries_of(registry, name)]
    if options.json:
        print_json(summaries)
    elif summaries:
        rows = [
            (
                f"{each.name}/{each.version}",
                ", ".join(each.aliases),
                each.standing,
                each.created,
                each.test_line,
            )
            for each in summaries
        ]
        print_table([("model", "aliases", "standing", "created", "test"), *rows])
        if any(each.standing == KEPT for each in summaries):
            print(f"\nSome versions were {explained(KEPT)}.")
    else:
        print("No models yet. Train one with `chunkwise train SOURCE`.")


def _show(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.gate.reruns import recorded_findings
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
            ("standing", details.standing),
            *labelled("people", list(map(str, details.actions))),
            ("outcome", explained(details.outcome or "unfinished")),
            *labelled("reason", paragraphs_of(details.reason or "")),
            ("test", details.test_line),
            ("rows", details.rows),
            ("labels", len(details.label_counts)),
            ("settings", settings),
            *((key, getattr(details, key)) for key in plain),
        ]
    )
    print_findings(recorded_findings(registry, version))
    if details.history:
        print()
        changes = [(entry.since, entry.version, entry.by, entry.who or "") for entry in details.history]
        print_table([("champion since", "version", "by", "who"), *changes])


def _decide(options: argparse.Namespace) -> int:
    from chunkwise.flows.decisions import DECISIONS
    from chunkwise.pipeline.registry.champions import current_user
    from chunkwise.pipeline.registry.listing import summary_of
    from chunkwise.pipeline.registry.versions import Registry

    registry, name = Registry(), re.split("[@/]", options.model)[0]
    done = DECISIONS[options.action](registry, options.model, current_user())
    if options.json:
        version = registry.version(name, done.version) if done.version else None
        summary = to_plain(summary_of(registry, version)) if version else {"name": name, "version": None}
        print_json(summary | {"previous": done.previous})
    else:
        print(printable(done.message))
    return HELD_STATUS if done.is_held else 0


def _export(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.registry.export.packaging import export_version
    from chunkwise.pipeline.registry.listing import summary_of
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    version = registry.find(options.model)
    export_version(registry, version, options.folder)
    if options.json:
        print_json(to_plain(summary_of(registry, version)) | {"folder": str(options.folder.absolute())})
    else:
        print(
            f"Exported {version}{', which is untested,' if version.is_untested else ''} to {options.folder}."
        )


def _prune(options: argparse.Namespace) -> None:
    from chunkwise.flows.decisions import locked
    from chunkwise.flows.erasing import erase_removed_holds
    from chunkwise.pipeline.gate.rivals import remembered_beside
    from chunkwise.pipeline.registry.pruning import prune_versions
    from chunkwise.pipeline.registry.versions import Registry

    registry, results = Registry(), []
    for name in [options.name] if options.name else filter(registry.versions, registry.names()):
        with locked(registry, name):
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
