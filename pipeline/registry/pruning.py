"""Removes old versions with their files. The caller holds the promotion lock."""

import json
import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec import Struct

from chunkwise.pipeline.core.environment import home
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.predict import DESCRIPTION, TESTED, encoder_file_name
from chunkwise.pipeline.predict.folder import read_description
from chunkwise.pipeline.registry import CHAMPION, Version, champions, connection
from chunkwise.pipeline.registry.calls import experiment_of
from chunkwise.pipeline.registry.database import purge_removed_versions, run_folders
from chunkwise.pipeline.registry.encoder_files import remove_encoder
from chunkwise.pipeline.registry.history import history, waiting_hold
from chunkwise.pipeline.registry.picks import record_picks
from chunkwise.pipeline.registry.version_files import picked_keys, read_lineage
from chunkwise.pipeline.registry.versions import ENTRY_FORMAT, MODEL_FOLDER, Registry

# A run gets these tags before its version goes, so the next pruning can finish one that was cut short.
_PRUNED, _OWN_ENCODERS = "chunkwise.pruned", "chunkwise.pruned_encoders"
_LONGEST_UPLOAD_SECONDS = 3600

# It returns the other versions that the gate needs while this one is champion.
Remembered = Callable[[Registry, Version], list[Version]]


class Pruned(Struct, frozen=True):
    name: str
    removed: list[int]
    spared: dict[int, str]  # the older versions that stay, each with the reason


def prune_versions(
    registry: Registry,
    name: str,
    keep: int,
    remembered: Remembered,
    dry_run: bool = False,
    in_use: Collection[int] = (),
) -> Pruned:
    """Keep the newest `keep` versions, and those that are still needed."""
    versions = registry.require_versions(name)
    old = [each for each in versions[:-keep] if each.number not in in_use]
    needed = _needed(registry, versions, remembered) if old else {}
    doomed = [each for each in old if each.number not in needed]
    if not dry_run:
        remove_versions(registry, name, doomed)
    spared = {each.number: needed[each.number] for each in old if each.number in needed}
    return Pruned(name, [each.number for each in doomed], spared)


def versions_before(registry: Registry, name: str, number: int) -> list[Version]:
    """Return the versions to erase, unless that would take one that is in use."""
    kept = registry.find(f"{name}/{number}")
    earlier = [each for each in registry.versions(name) if each.number < number]
    for each in earlier:
        if CHAMPION in each.aliases:
            raise InputError(f"{each} is still the champion. Run `chunkwise models promote {kept}` first.")
        if each.aliases:
            raise InputError(f"{each} has the alias {each.aliases[0]}. Move or remove that in MLflow first.")
        if not _is_ours(each):
            raise InputError(
                f"Another program or a newer release registered {each}. Remove it with that first."
            )
    return earlier


def erase_versions(registry: Registry, name: str, doomed: list[Version]) -> None:
    """Also remove the files that no version accounts for, as after an older database was restored."""
    remove_versions(registry, name, doomed)
    for folder in run_folders(name) if connection.is_embedded() else []:
        if not _has_version(registry, folder.name):
            shutil.rmtree(folder)
    kept = {str(each.number) for each in registry.versions(name)}
    for report in (home() / "reports").glob(f"{name}-*.html"):
        number = report.stem.removeprefix(f"{name}-")
        if number.isdecimal() and number not in kept:
            report.unlink()


def remove_versions(registry: Registry, name: str, doomed: list[Version]) -> None:
    if picked := sorted(set(picked_keys(registry, doomed).tolist())):  # Those rows stay in the source.
        record_picks(registry, registry.aliased(name) or registry.versions(name)[-1], picked)
    for version in doomed:
        _remove_version(registry, version)
    _remove_files(registry, name)
    remove_unfinished_runs(registry, name)
    if connection.is_embedded():
        purge_removed_versions()


def remove_unfinished_runs(registry: Registry, name: str) -> None:
    """A run that was killed before its version was made has left its files, with test rows among them."""
    # Another machine may share the registry but not the lock, and may be uploading.
    seconds = 0 if connection.is_embedded() else _LONGEST_UPLOAD_SECONDS
    # A run is named after its version as soon as it has one.
    for run in registry.runs(experiment_of(name), "tags.`chunkwise.training_key` != ''"):
        is_named, is_old = "/" in run.info.run_name, run.info.start_time / 1000 <= time.time() - seconds
        if is_old and not is_named and not _has_version(registry, run.info.run_id):
            registry.remove_run(run.info.run_id)


def _has_version(registry: Registry, run_id: str) -> bool:
    return bool(registry.client.search_model_versions(f"run_id = '{run_id}'"))


def _needed(registry: Registry, versions: list[Version], remembered: Remembered) -> dict[int, str]:
    """Of several reasons, the last one given here is shown."""
    name = versions[0].name
    needed: dict[int, str] = {}
    if champion := registry.aliased(name):
        ruling = [champion]
        with suppress(InputError):
            ruling.append(champions.previous_champion(registry, name))
        for each in filter(_is_ours, ruling):
            needed |= {own.number: "the gate needs it" for own in remembered(registry, each)}
        for change in history(registry, name):
            if change.version > champion.number:  # Without it, a rerun would train and promote it again.
                needed[change.version] = "it was rolled back"
        needed |= {each.number: "a rollback goes to it" for each in ruling[1:]}
    if (hold := waiting_hold(registry, name)) and hold.version:
        needed[hold.version] = "its hold waits for you"
    for each in versions:
        if not _is_ours(each):
            needed[each.number] = "another program or a newer release registered it"
        if CHAMPION in each.aliases:
            needed[each.number] = "it is the champion"
        elif each.aliases:
            needed[each.number] = f"it has the alias {each.aliases[0]}"
    return needed


def _is_ours(version: Version) -> bool:
    return 0 < int(version.tags.get("format_version", 0)) <= ENTRY_FORMAT


def _remove_version(registry: Registry, version: Version) -> None:
    client = registry.client
    with suppress(InputError):  # A damaged version can go all the same.
        if any("transformer" in each.model for each in read_lineage(registry, version).candidates):
            client.set_tag(version.run_id, _OWN_ENCODERS, json.dumps(sorted(_encoders_of(registry, version))))
    client.set_tag(version.run_id, _PRUNED, "true")
    (home() / "reports" / f"{version.name}-{version.number}.html").unlink(missing_ok=True)
    # A server keeps the tags, and this one can quote rows.
    registry.tag(version, {"reason": "It is being removed."})
    client.delete_model_version(version.name, str(version.number))


def _remove_files(registry: Registry, name: str) -> None:
    client, used = registry.client, None
    for run_id in registry.tagged_runs(experiment_of(name), _PRUNED, "true"):
        if _has_version(registry, run_id):  # Someone has copied it to another name.
            continue
        # A pretrained encoder is stored once for all nights, but each night fine-tunes a new one.
        for encoder in json.loads(client.get_run(run_id).data.tags.get(_OWN_ENCODERS, "[]")):
            used = used or _encoders_in_use(registry)
            if encoder not in used:
                remove_encoder(registry, encoder)
        registry.remove_run(run_id)


def _encoders_in_use(registry: Registry) -> set[str]:
    every = (version for name in registry.names() for version in registry.versions(name))
    return {name for each in every if "format_version" in each.tags for name in _encoders_of(registry, each)}


def _encoders_of(registry: Registry, version: Version) -> set[str]:
    files = [f"{MODEL_FOLDER}/{DESCRIPTION}", *([TESTED + DESCRIPTION] if version.is_refit else [])]
    descriptions = (read_description(registry.fetch(version, name)) for name in files)
    return {encoder_file_name(encoder.digest) for each in descriptions for encoder in each.encoders}
