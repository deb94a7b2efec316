"""Judges a model beside the champion, in the light of what was accepted, rolled back or broken before."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.split import is_feedback
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Mending
from chunkwise.pipeline.gate.checks import CALLER_CHECKS, HARM_CHECKS
from chunkwise.pipeline.gate.checks.callers import caller_changes
from chunkwise.pipeline.gate.checks.decided import brought_back
from chunkwise.pipeline.gate.checks.feedback import feedback_findings
from chunkwise.pipeline.gate.checks.suspicions import Judgement, Night
from chunkwise.pipeline.gate.comparison import Tested, compare
from chunkwise.pipeline.gate.mapping import map_for, mapped_model, mapped_rivals
from chunkwise.pipeline.gate.rivals import Champion, Contender, Rivals, Trusted, load_tested, rejected_since
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry import Version, Versions
from chunkwise.pipeline.registry.version_files import read_known_rows, read_lineage

_REWRITTEN_SHARE = 0.1


def comparable(rivals: Rivals, rows: Rows) -> Rivals:
    _require_comparable(rivals.champion.model, rows)
    return mapped_rivals(rivals, map_for(rivals.champion, rows))


def _require_comparable(champion: Classifier, rows: Rows) -> None:
    if not rows.kind.is_comparable_to(champion.kind):
        raise InputError(
            f"The champion of this name does not take {rows.kind.name}s. Give this model another --name."
        )


def judged_beside_names(
    tested: Tested, registry: Versions, version: Version, embedders: Mapping[str, Embedder]
) -> Judgement:
    """This champion started from the labels' names. Labelled rows cannot be questioned for differing from
    rows that it never had, and all that the new model has held out are a fair test."""
    rows, lineage = tested.rows, read_lineage(registry, version)
    model = load_tested(registry, version, embedders)
    _require_comparable(model, rows)
    label_map = LabelMap(rows.label_map).since(LabelMap(lineage.label_map))
    mapped = [label for label in model.labels if label_map(label) != label]
    known, model = read_known_rows(registry, version), mapped_model(model, label_map)
    champion = Contender(version.number, known, lineage, None, model, np.empty(0, np.uint64), mapped)
    comparison, paired = compare(tested, champion, has_changed=True)
    failed, doubt = feedback_findings(tested, champion, np.flatnonzero(is_feedback(rows.index())))
    failed |= caller_changes(tested, champion)
    for rejected in rejected_since(registry, version.name, version.number):
        failed |= brought_back(rejected, tested, champion)
    return Judgement(comparison, paired, failed, doubt)


def judged_beside_rivals(tested: Tested, rivals: Rivals, tolerance: float) -> Judgement:
    judged = Night(tested, rivals.champion, rivals.last_sound).judgement(tolerance)
    judged = _without_accepted(judged, rivals, tested.rows)
    if (judged.failed or judged.drawback) and (trusted := rivals.trusted()):
        earlier = Night(tested, trusted.champion, None).judgement(tolerance)
        if mending := _mending(tested, judged, earlier, rivals.champion, trusted):
            judged = replace(earlier, comparison=judged.comparison, paired=judged.paired, mending=mending)
    for rejected in rivals.rejected:
        judged = replace(judged, failed=judged.failed | brought_back(rejected, tested, rivals.champion))
    return judged


def _without_accepted(judged: Judgement, rivals: Rivals, rows: Rows) -> Judgement:
    """The checks of the rows compare with the last sound version themselves. These others do not."""
    settled = rivals.accepted & (CALLER_CHECKS | HARM_CHECKS)
    if "group_vanished" in rivals.accepted:  # That group's old rows are no fair test any more.
        settled |= {"reference_worse"}
    if rivals.last_sound and set(rows.labels) <= set(rivals.last_sound.rows.labels):
        settled |= rivals.accepted & {"unreal_labels"}
    failed = {
        check: why
        for check, why in judged.failed.items()
        if check not in settled or not rivals.harmed.issuperset(why.subjects)
    }
    return replace(judged, failed=failed, drawback="" if "routing_collapsed" in settled else judged.drawback)


def _mending(
    tested: Tested, now: Judgement, earlier: Judgement, champion: Champion, trusted: Trusted
) -> Mending | None:
    """`now` is the judgement beside the champion, and `earlier` that beside the trusted one."""
    if earlier.failed:
        return None
    is_rewritten = trusted.champion.rows.has(tested.index) & ~champion.rows.has(tested.index)
    stands_in = bool(is_rewritten.mean() > _REWRITTEN_SHARE)
    # A stale export is like an earlier champion's too, and must not undo the sound nights since then.
    has_clearly_won = now.comparison.gain and now.comparison.gain.low > 0
    is_mended = "rows_shrank" not in now.failed if stands_in else trusted.is_just_before or has_clearly_won
    return Mending(earlier.comparison, stands_in) if is_mended else None
