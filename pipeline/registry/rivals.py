"""Finds the versions that a new model is judged beside."""

from collections.abc import Mapping

import numpy as np

from chunkwise.pipeline.evaluation import gate
from chunkwise.pipeline.evaluation.champion import Champion
from chunkwise.pipeline.evaluation.checks.champion_scores import champion_dropped, collapsed_recalls
from chunkwise.pipeline.evaluation.known_rows import KnownRows
from chunkwise.pipeline.evaluation.validation import Rivals
from chunkwise.pipeline.inputs.encoder import Embedder
from chunkwise.pipeline.registry.version_files import (
    read_champion,
    read_known_rows,
    read_past_data,
    read_validation,
)
from chunkwise.pipeline.registry.versions import Registry, Version
from chunkwise.pipeline.rows.labels import is_placeholder


def rivals_of(
    registry: Registry, name: str, judged: Version | None, embedders: Mapping[str, Embedder]
) -> Rivals | None:
    """Return None if there is no champion. `judged` is the new model's version, if it has one already."""
    if not (champion := registry.aliased(name)):
        return None

    def trusted() -> Champion | None:
        version = champion
        while (earlier := _overridden_beside(registry, version)) and earlier.number < version.number:
            version = earlier
        return None if version == champion else read_champion(registry, version, embedders)

    # A later version that was promoted has been rolled back, so its data vouches for nothing.
    later = [each for each in registry.versions(name) if each.number > champion.number and each != judged]
    kept = [
        each
        for each in later
        if each.outcome == gate.KEPT and _rival(registry, each) in (champion.number, None)
    ][-1:]
    last_sound = read_past_data(registry, kept[0]) if kept else None
    return Rivals(read_champion(registry, champion, embedders), last_sound, trusted)


def _rival(registry: Registry, version: Version) -> int | None:
    comparison = read_validation(registry, version).comparison
    return comparison.version if comparison else None


def _overridden_beside(registry: Registry, version: Version) -> Version | None:
    """If this version's data was suspect, return the champion beside which it was so."""
    validation = read_validation(registry, version)
    if not (comparison := validation.comparison) or validation.mending:
        return None
    if not (earlier := registry.version(version.name, comparison.version)):
        return None
    if validation.data_changes:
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
