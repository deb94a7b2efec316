"""The validate step: scores a candidate on its test rows, and judges it beside the champion."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, Handle, InProcess, even_task_count
from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.data.rows.slices import slice_key
from chunkwise.pipeline.data.rows.split import REPLACED, TEST
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import CachedEmbedder, Embeddings
from chunkwise.pipeline.gate.as_judged import as_judged
from chunkwise.pipeline.gate.assessment import Assessment, Examples, Slice
from chunkwise.pipeline.gate.baseline import baseline_of
from chunkwise.pipeline.gate.beside_rivals import comparable, judged_beside_names, judged_beside_rivals
from chunkwise.pipeline.gate.checks.input_changes import continued_profile, todays_profile
from chunkwise.pipeline.gate.comparison import Paired, Tested, recall_counts
from chunkwise.pipeline.gate.copies import without_copies
from chunkwise.pipeline.gate.findings import Quoter
from chunkwise.pipeline.gate.metric import metric_for, on_rows
from chunkwise.pipeline.gate.must_pass import MustPass
from chunkwise.pipeline.gate.report.details import (
    column_effects,
    confident_mistakes,
    telling_words,
    wrong_rows,
)
from chunkwise.pipeline.gate.reruns import registered
from chunkwise.pipeline.gate.rivals import load_served, load_tested, rivals_of
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.gate.verdict import MUST_PASS
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.metrics.calibration import calibration_of, routing_of, scope_scores
from chunkwise.pipeline.metrics.ranking import Cuts, Ranking
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import confusion_of, label_metrics, metrics_of
from chunkwise.pipeline.metrics.uncertainty import intervals_of
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import test_rows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import Locator, load_files, tested_twin
from chunkwise.pipeline.predict.work_folder import in_work_folder
from chunkwise.pipeline.registry import Versions
from chunkwise.pipeline.registry.version_files import Lineage, picked_keys, read_lineage
from chunkwise.pipeline.targets.predictions import Scores

_PARTS_A_TASK, _MOST_TASKS = 4, 64  # Each task has to load the model.

_Loader = Callable[[], Classifier]


@dataclass(frozen=True)
class Candidate:
    """A trained model: in the work folder, or registered already under the same training key."""

    name: str
    rows: Rows
    lineage: Lineage
    folder: str | None  # None if registered
    source_modified: float | None
    embeddings: tuple[Embeddings, ...]
    warnings: list[str]  # of this run, beyond those of its rows
    must_pass: MustPass | None = None
    unmatched_ids: int = 0  # of the feedback

    def embedders(self) -> dict[str, Embedder]:
        return _embedders_of(self.embeddings)

    def data_age(self, registry: Versions) -> float | None:
        """Return the age in seconds of the newest row, or else of the source. A source that is rewritten
        with the same rows counts as no newer than the first version made from them."""
        if self.rows.newest_time is not None:
            return time.time() - self.rows.newest_time
        same_rows = registry.versions(self.name, fingerprint=self.rows.fingerprint)
        moments = list(filter(None, [self.source_modified, *(each.created for each in same_rows)]))
        return time.time() - min(moments) if moments else None


def judge(
    registry: Versions,
    candidate: Candidate,
    settings: GateSettings,
    may_quote: bool,
    workers: Executor | None = None,
) -> Assessment:
    """`verdict.decide` takes the result. With `may_quote`, it holds some of the user's texts."""
    rows, embedders, lineage = candidate.rows, candidate.embedders(), candidate.lineage
    version = registered(registry, candidate.name, lineage.training_key)
    if candidate.folder:
        load = partial(_load_trained, candidate.folder, bool(lineage.refit), candidate.embeddings)
        load_shipped = partial(_load_trained, candidate.folder, False, candidate.embeddings)
        locate = in_work_folder(candidate.folder)
    else:
        assert version
        load = partial(load_tested, registry, version, embedders)
        load_shipped = partial(load_served, registry, version, embedders)
        locate = partial(registry.fetch, version)
    load_once = cache(load)
    if workers and candidate.folder and len(rows.part_rows) > 1:  # The workers lack the registry.
        tasks = _submit_scoring(load, rows, may_quote, workers)
    else:
        tasks = _submit_scoring(load_once, rows, may_quote, workers := InProcess())
    model, champion, rivals = load_once(), registry.aliased(candidate.name), None
    if champion and not read_lineage(registry, champion).starts_from_names:
        rivals = comparable(rivals_of(registry, champion, version, embedders), rows)
    *parts, effects, words, profile, numbers = workers.gather(tasks)
    scores = Scores.join(parts).take(np.searchsorted(test_rows(rows), numbers))

    metrics, quoter = metrics_of(scores, len(model.labels)), Quoter(rows, may_quote)
    picked = picked_keys(registry, registry.versions(candidate.name))
    tested, judged = _tested(model, locate, lineage, quoter, numbers, scores, settings, picked), None
    if rivals:
        judged = judged_beside_rivals(tested, rivals, settings.tolerance)
    elif champion:
        judged = judged_beside_names(tested, registry, champion, embedders)
    failed, paired = (judged.failed, judged.paired) if judged else ({}, None)
    tables = {check: finding.table() for check, finding in failed.items() if finding.table}
    must_pass = None
    if candidate.must_pass:
        served = rivals.champion.served() if rivals else None
        if champion and not rivals:
            served = load_served(registry, champion, embedders)
        must_pass, lost = candidate.must_pass.judged(load_shipped(), served, may_quote)
        tables |= {MUST_PASS: lost} if lost else {}
    if judged and judged.new_rows:
        has_changed = "inputs_changed" in failed
        profile = continued_profile(profile, rows, judged.new_rows, judged.profile, has_changed)
    examples = None
    if may_quote:
        examples = Examples(words, confident_mistakes(scores, numbers, rows, list(effects)))
    return Assessment(
        metric=tested.metric,
        test=metrics,
        intervals=intervals_of(scores, metrics),
        per_label=label_metrics(scores, rows.labels),
        confusion=confusion_of(scores, rows.labels),
        unseen_recall=recall_counts(tested.scores.take(tested.is_typical & tested.is_unseen), rows.labels),
        baseline=baseline_of(tested),
        comparison=judged.comparison if judged else None,
        data_changes={check: finding.sentence for check, finding in failed.items()},
        calibration=calibration_of(scores),
        routing=tested.routing,
        examples=examples,
        copies=rows.counts.test - len(numbers),
        inputs=profile,
        mending=judged.mending if judged else None,
        drawback=judged.drawback if judged else "",
        scope=scope_scores(model, scores, rows.labels),
        column_effects=effects,
        gate_scores=metrics_of(tested.scores, len(model.labels)),
        gate_rows=len(tested.numbers),
        tables={check: table for check, table in tables.items() if table.count},
        harmed=[subject for finding in failed.values() for subject in finding.subjects],
        doubt=judged.doubt if judged else "",
        accepted_change=judged.accepted_change if judged else None,
        must_pass=must_pass,
        slices=_slices(tested, paired),
        cuts=_cuts(tested),
        wrong_rows=wrong_rows(scores, numbers, paired, quoter),
    )


def _tested(
    model: Classifier,
    locate: Locator,
    lineage: Lineage,
    quoter: Quoter,
    numbers: Array,
    scores: Scores,
    settings: GateSettings,
    picked: Array,
) -> Tested:
    """`scores` are those of the test rows with these numbers."""
    rows, routing = quoter.rows, routing_of(model, scores)
    index, known = rows.index(), KnownRows.of(rows)
    plain, keys = as_judged(model, lineage, known, locate)
    if plain is not model:
        held_out = np.flatnonzero(is_among(index["keys"], keys) & (index["sides"] < TEST))
        numbers = np.union1d(numbers, without_copies(rows, held_out) if len(held_out) else held_out)
        scores = _scores_on(plain, rows, numbers)
    metric = on_rows(metric_for(rows, settings, lineage), scores)
    return Tested(plain, lineage, rows, known, numbers, scores, routing, metric, picked, quoter)


def _embedders_of(embeddings: Iterable[Embeddings]) -> dict[str, Embedder]:
    return {each.content_key: CachedEmbedder(each) for each in embeddings}


def _load_trained(folder: str, is_refit: bool, embeddings: Iterable[Embeddings]) -> Classifier:
    """Of a refit, load the twin that can be tested. An embedder is large, so each task makes its own."""
    locate = in_work_folder(folder)
    return load_files(tested_twin(locate) if is_refit else locate, embedders=_embedders_of(embeddings))


def _submit_scoring(load: _Loader, rows: Rows, may_quote: bool, executor: Executor) -> list[Handle]:
    """Start what needs no champion. On large data, the workers do it side by side."""
    test_parts = len(rows.part_rows) * rows.counts.test // rows.counts.total
    tasks = min(even_task_count(test_parts, _PARTS_A_TASK) or 1, _MOST_TASKS, rows.counts.test)
    return [
        *(executor.submit("test-model", _score, load, rows, task, tasks) for task in range(tasks)),
        executor.submit("weigh-columns", _effects, load, rows),
        # The short tasks come last, to fill the gaps.
        executor.submit("find-words", _words, load, rows, may_quote),
        executor.submit("profile-rows", todays_profile, rows),
        executor.submit("find-copies", _counted_rows, rows),
    ]


def _counted_rows(rows: Rows) -> Array:
    return without_copies(rows, test_rows(rows))


def _effects(load: _Loader, rows: Rows) -> dict[str, float]:
    return column_effects(load(), rows) if rows.kind.fields else {}


def _words(load: _Loader, rows: Rows, may_quote: bool) -> dict[str, list[str]]:
    return telling_words(load(), rows) if may_quote and rows.kind.is_plain_text else {}


def _score(load: _Loader, rows: Rows, task: int, tasks: int) -> Scores:
    return _scores_on(load(), rows, np.array_split(test_rows(rows), tasks)[task])


def _scores_on(model: Classifier, rows: Rows, numbers: Array) -> Scores:
    index = rows.index()
    weights = index["weights"][numbers] if "weights" in index else None
    return score(model, rows.inputs_of(numbers), index["labels"][numbers], rows.labels, weights=weights)


def _slices(tested: Tested, paired: Paired | None) -> dict[str, Slice]:
    index, found = tested.rows.index(), {}
    numbers, scores = (paired.numbers, paired.new) if paired else (tested.numbers, tested.scores)
    for name in tested.rows.slices:
        is_own = (index["slices"] == slice_key(name)) & (index["sides"] != REPLACED)
        scored = np.flatnonzero(is_own[numbers])
        model = metrics_of(scores.take(scored)) if len(scored) else None
        champion = metrics_of(paired.old.take(scored)) if paired and len(scored) else None
        found[name] = Slice(int(is_own.sum()), len(scored), model, champion)
    return found


def _cuts(tested: Tested) -> Cuts | None:
    model = tested.model
    if len(model.labels) != 2 or model.multi_label or not (ranking := Ranking.of(tested.scores)):
        return None
    return ranking.cuts(model.labels, model.target.miss_costs or (1, 1))
