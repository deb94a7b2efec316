"""Knows a rolled-back version again after an upgrade, which changes every training key."""

from itertools import pairwise

from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.gate.lineage import Lineage
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.registry import champions
from chunkwise.pipeline.registry.version_files import read_lineage
from chunkwise.pipeline.registry.versions import Registry, Version
from chunkwise.pipeline.search.settings import AUTO, NONE

# A version's settings hold what its run made of these, and not what the user gave.
_CHOSEN_BY_THE_RUN = {"model", "epochs", "char_ngrams", "image_size", "vectors", "effort", "encoder"}
_PLACES = {"source", "test", "sha256", *(each.name for each in FormSettings.declared())}


def rolled_back_twin(registry: Registry, name: str, lineage: Lineage) -> Version | None:
    """Return the rolled-back version that this model would bring back, if there is one."""
    for version in _rolled_back(registry, name):
        theirs = read_lineage(registry, version)
        if _has_same_answers(lineage, theirs) or _has_same_request(lineage, theirs):
            return version
    return None


def _rolled_back(registry: Registry, name: str) -> list[Version]:
    """To promote an older version by hand is a rollback too."""
    numbers: set[int] = set()
    for before, after in pairwise(champions.history(registry, name)):
        numbers.discard(after.version)
        if after.by == champions.ROLLBACK or (
            after.by == champions.PROMOTE and after.version < before.version
        ):
            numbers.add(before.version)
    found = (registry.version(name, number) for number in sorted(numbers, reverse=True))
    return [version for version in found if version and "training_key" in version.tags]


def _has_same_answers(ours: Lineage, theirs: Lineage) -> bool:
    """Settings such as --target-precision change the answers, and not the weights."""
    names = [each.name for each in TrainingSettings.declared() if each.name in theirs.settings]
    are_alike = all(ours.settings[name] == theirs.settings[name] for name in names)
    return are_alike and (ours.weights_sha256, ours.row_labels) == (theirs.weights_sha256, theirs.row_labels)


def _has_same_request(ours: Lineage, theirs: Lineage) -> bool:
    """An upgrade may change the defaults and the weights, so only the rows and the user's settings count."""
    assert ours.given is not None
    if theirs.given is not None:
        return (ours.rows_digest, ours.given) == (theirs.rows_digest, theirs.given)
    # An older version tells less. If its rows had weights, nothing shows whether those were mended since.
    if (ours.fingerprint, ours.rows) != (theirs.fingerprint, theirs.rows) or ours.given.get("weight_column"):
        return False
    named = ours.given.items() - {("encoder", AUTO), ("encoder", NONE)}
    others = (ours.settings.keys() & theirs.settings.keys()) - _CHOSEN_BY_THE_RUN - _PLACES
    are_alike = all(ours.settings[name] == theirs.settings[name] for name in others)
    return are_alike and named <= theirs.settings.items()
