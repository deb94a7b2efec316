"""`chunkwise models`."""

import argparse
import json
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chunkwise.cli.options import Commands, add_command
from chunkwise.cli.printing import metrics_line, print_json, print_table

if TYPE_CHECKING:
    from chunkwise.pipeline.registry.versions import Version

_VERSION_HELP = "NAME (its champion), NAME@ALIAS or NAME/VERSION"


def add_parser(commands: Commands) -> None:
    parent = commands.add_parser("models", help="list, show, promote, roll back and export models")
    actions = parent.add_subparsers(required=True, metavar="ACTION")
    add_command(actions, "list", _list, "list the versions").add_argument("name", metavar="NAME", nargs="?")
    show = add_command(actions, "show", _show, "show a version, and who was champion when")
    show.add_argument("model", metavar="MODEL", help=_VERSION_HELP)
    promote = add_command(actions, "promote", _promote, "make a version champion, whatever the gate said")
    promote.add_argument("model", metavar="NAME/VERSION")
    add_command(actions, "rollback", _rollback, "go back to the previous champion").add_argument(
        "name", metavar="NAME"
    )
    export = add_command(actions, "export", _export, "copy a version to a folder that needs no registry")
    export.add_argument("model", metavar="MODEL", help=_VERSION_HELP)
    export.add_argument("folder", metavar="FOLDER", type=Path)


def _brief(version: "Version") -> dict[str, Any]:
    return {
        "name": version.name,
        "version": version.number,
        "aliases": version.aliases,
        "created": datetime.fromtimestamp(version.created, UTC).isoformat(timespec="seconds"),
        "outcome": version.outcome,
        "reason": version.tags.get("reason"),
        "test": json.loads(version.tags.get("test", "{}")),
        "weights_sha256": version.tags.get("weights_sha256"),
    }


def _list(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.registry.naming import all_versions
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    if options.name:
        versions = all_versions(registry, options.name)
    else:
        versions = [version for name in registry.names() for version in registry.versions(name)]
    briefs = [_brief(version) for version in versions]
    if options.json:
        print_json(briefs)
    elif briefs:
        rows = [
            (
                version,
                ", ".join(version.aliases),
                version.outcome or "unfinished",
                brief["created"],
                metrics_line(brief["test"]),
            )
            for version, brief in zip(versions, briefs, strict=True)
        ]
        print_table([("model", "aliases", "outcome", "created", "test"), *rows])
    else:
        print("No models yet. Train one with `chunkwise train SOURCE`.")


def _show(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.registry import champions
    from chunkwise.pipeline.registry import version_files as records
    from chunkwise.pipeline.registry.naming import find_version
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    version = find_version(registry, options.model, or_latest=True)
    lineage, validation = records.read_lineage(registry, version), records.read_validation(registry, version)
    shown = _brief(version) | {key: lineage[key] for key in _SHOWN_LINEAGE}
    shown |= {key: validation[key] for key in ("per_label", "confusion")}
    shown["rounds"] = str(registry.fetch(version, records.ROUNDS))
    shown["report"] = (
        str(registry.fetch(version, records.REPORT, may_change=True)) if version.outcome else None
    )
    shown["history"] = champions.history(registry, version.name)
    if options.json:
        print_json(shown)
        return
    print(version, *(f"@{alias}" for alias in version.aliases))
    settings = ", ".join(f"{name}={value}" for name, value in shown["settings"].items() if value is not None)
    plain = ("fingerprint", "weights_sha256", "prefect_flow_run_id", "report", "rounds")
    print_table(
        [
            *((key, shown[key]) for key in ("created", "outcome", "reason")),
            ("test", metrics_line(shown["test"])),
            ("rows", ", ".join(f"{rows:,} {side}" for side, rows in shown["rows"].items())),
            ("labels", len(shown["label_counts"])),
            ("settings", settings),
            *((key, shown[key]) for key in plain),
        ]
    )
    if shown["history"]:
        print()
        changes = [(entry["since"], entry["version"], entry["by"]) for entry in shown["history"]]
        print_table([("champion since", "version", "by"), *changes])


_SHOWN_LINEAGE = (
    "rows",
    "label_counts",
    "settings",
    "split_rule",
    "fingerprint",
    "prefect_flow_run_id",
    "training",
)


def _promote(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.registry.champions import PROMOTE

    _crown(options.model, PROMOTE, options.json)


def _rollback(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.registry.champions import ROLLBACK

    _crown(options.name, ROLLBACK, options.json)


def _crown(model: str, by: str, as_json: bool) -> None:
    from chunkwise.pipeline.registry import champions
    from chunkwise.pipeline.registry.connection import own_server
    from chunkwise.pipeline.registry.loading import load_version
    from chunkwise.pipeline.registry.naming import all_versions, find_version
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    named = all_versions(registry, model)[-1] if by == champions.ROLLBACK else find_version(registry, model)
    with ExitStack() as locks:
        if own_server():
            from chunkwise.flows.manual_lock import lock_against_runs

            locks.enter_context(lock_against_runs(named.name))
        locks.enter_context(champions.promotion_lock(named.name))
        before = registry.aliased(named.name)
        version = champions.previous_champion(registry, named.name) if by == champions.ROLLBACK else named
        load_version(registry, version)  # a version that does not load must not become champion
        champions.crown(registry, version, by)
        version = find_version(registry, str(version))
    if as_json:
        print_json(_brief(version) | {"previous": before.number if before else None})
    else:
        print(
            f"{version} is the champion"
            + (f", in place of {before}." if before and before.number != version.number else ".")
        )


def _export(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.registry.loading import export_version
    from chunkwise.pipeline.registry.naming import find_version
    from chunkwise.pipeline.registry.versions import Registry

    registry = Registry()
    version = find_version(registry, options.model)
    export_version(registry, version, options.folder)
    if options.json:
        print_json(_brief(version) | {"folder": str(options.folder.absolute())})
    else:
        print(f"Exported {version} to {options.folder}.")
