"""Finds the versions that a new model is judged beside."""

from collections.abc import Mapping

import numpy as np

from chunkwise.pipeline.data.rows.labels import is_placeholder
from chunkwise.pipeline.gate import verdict as gate
from chunkwise.pipeline.gate.assessment import Validation
from chunkwise.pipeline.gate.champion import Rivals, Trusted
from chunkwise.pipeline.gate.checks.callers import CALLER_CHECKS
from chunkwise.pipeline.gate.checks.champion_scores import champion_dropped, collapsed_recalls
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.registry.picks import picked_keys
from chunkwise.pipeline.registry.version_files import (
    read_champion,
    read_known_rows,
    read_past_data,
    read_validation,
)
from chunkwise.pipeline.registry.versions import Registry, Version

_MOST_SUSPECT_CHAMPIONS = 7  # A change that has lasted longer is the new normal, and its undoing is held.


def rivals_of(
    registry: Registry, name: str, judged: Version | None, embedders: Mapping[str, Embedder]
) -> Rivals | None:
    """Return None if there is no champion. `judged` is the new model's version, if it has one already."""
    if not (champion := registry.aliased(name)):
        return None

    def trusted() -> Trusted | None:
        line, is_direct = _line_to_trusted(registry, champion)
        return Trusted(read_champion(registry, line[-1], embedders), is_direct) if line else None

    versions = registry.versions(name)
    sound = _sound_since(registry, champion, [each for each in versions if each != judged])
    return Rivals(
        read_champion(registry, champion, embedders),
        read_past_data(registry, sound[-1][0]) if sound else None,
        frozenset(check for _, validation in sound for check in validation.data_changes),
        trusted,
        picked_keys(registry, versions),
    )


def remembered_beside(registry: Registry, champion: Version, versions: list[Version]) -> list[Version]:
    """Return the other versions that `rivals_of` needs while this one is champion."""
    sound = _sound_since(registry, champion, versions)
    accepted = {check: version for version, validation in sound for check in validation.data_changes}
    return [*_line_to_trusted(registry, champion)[0], *accepted.values(), *(each[0] for each in sound[-1:])]


def _sound_since(
    registry: Registry, champion: Version, versions: list[Version]
) -> list[tuple[Version, Validation]]:
    # A later version that was promoted has been rolled back, so its data vouches for nothing.
    later = [each for each in versions if each.number > champion.number and each.outcome == gate.KEPT]
    kept = [(each, read_validation(registry, each)) for each in later]
    return [(version, validation) for version, validation in kept if _has_met(validation, champion)]


def _line_to_trusted(registry: Registry, champion: Version) -> tuple[list[Version], bool]:
    """Return the champions back to the last one before suspect data, or none if no data was suspect. Tell
    also whether today's champion was the one to bring that data in."""
    line: list[Version] = []
    version: Version | None = champion
    while version and len(line) < _MOST_SUSPECT_CHAMPIONS:
        if (validation := read_validation(registry, version)).mending:
            break
        line.append(version)
        nights = len(line)
        while earlier := _overridden_beside(registry, line[-1]):
            line.append(earlier)
        if len(line) > nights:
            return line, nights == 1
        version = _predecessor(registry, version, validation)
    return [], False


def _has_met(validation: Validation, champion: Version) -> bool:
    return not validation.comparison or validation.comparison.version == champion.number


def _predecessor(registry: Registry, version: Version, validation: Validation) -> Version | None:
    comparison = validation.comparison
    is_earlier = comparison and comparison.version < version.number
    return registry.version(version.name, comparison.version) if comparison and is_earlier else None


def _overridden_beside(registry: Registry, version: Version) -> Version | None:
    """If this version's data was suspect, return the champion beside which it was so."""
    validation = read_validation(registry, version)
    comparison, earlier = validation.comparison, _predecessor(registry, version, validation)
    if not (comparison and earlier) or validation.mending:
        return None
    if validation.data_changes.keys() - CALLER_CHECKS:
        return earlier
    if validation.profile:
        return None
    # The first release had fewer checks, so see what the version's files still tell.
    is_suspect = champion_dropped(comparison) or collapsed_recalls(comparison)
    rows = (read_known_rows(registry, each) for each in (earlier, version))
    return earlier if is_suspect or _look_broken(*rows) else None


def _look_broken(before: KnownRows, after: KnownRows) -> bool:
    """Tell whether most rows were replaced, or most added rows share an old label or a placeholder."""
    if after.has(before.arrays).mean() < 0.5:
        return True
    added = np.bincount(after.arrays["labels"][~before.has(after.arrays)], minlength=1)
    label = after.labels[added.argmax()]
    share = before.label_shares().get(label)
    is_dominant = added.max() > added.sum() * (1 + (share or 0)) / 2
    return bool(is_dominant and (share is not None or is_placeholder(label)))
