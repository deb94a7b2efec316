"""The validate step: scores a candidate on its test rows, and judges it beside the champion."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, Handle, InProcess, even_task_count
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.split import TEST, TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import CachedEmbedder, Embeddings
from chunkwise.pipeline.gate.assessment import Assessment, Baseline, Comparison, Mending
from chunkwise.pipeline.gate.checks import CALLER_CHECKS, Failed
from chunkwise.pipeline.gate.checks.callers import caller_changes, routing_drawback
from chunkwise.pipeline.gate.checks.input_changes import NewRows, continued_profile, todays_profile
from chunkwise.pipeline.gate.checks.scores import reference_harm, refit_changes
from chunkwise.pipeline.gate.checks.suspicions import suspicions_of
from chunkwise.pipeline.gate.comparison import Tested, by_record, compare, recall_counts
from chunkwise.pipeline.gate.copies import without_copies
from chunkwise.pipeline.gate.mapping import map_for, mapped_rivals
from chunkwise.pipeline.gate.report.examples import Examples, confident_mistakes, telling_words
from chunkwise.pipeline.gate.reruns import registered
from chunkwise.pipeline.gate.rivals import Champion, PastData, Rivals, Trusted, load_tested, rivals_of
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.metrics.calibration import calibration_of, routing_of, scope_scores
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import confusion_of, label_metrics, metrics_of
from chunkwise.pipeline.metrics.uncertainty import gain_and_error, intervals_of, paired_gain
from chunkwise.pipeline.monitor.profiles import SourceProfile
from chunkwise.pipeline.monitor.samples import Quoter
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import load_files, tested_twin
from chunkwise.pipeline.predict.work_folder import in_work_folder
from chunkwise.pipeline.registry import Versions
from chunkwise.pipeline.registry.version_files import Lineage
from chunkwise.pipeline.targets.label_arrays import shares_of
from chunkwise.pipeline.targets.predictions import Scores

_PARTS_A_TASK, _MOST_TASKS = 4, 64  # Each task has to load the model.
_REWRITTEN_SHARE = 0.1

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


class _TestScores(NamedTuple):
    """What needs no champion. On large data, the workers find it side by side."""

    numbers: Array  # of the test rows, among which a flood of copies counts once
    scores: Scores  # on those
    profile: SourceProfile
    words: dict[str, list[str]] | None  # None if the report may quote no text


@dataclass(frozen=True)
class _Judgement:
    comparison: Comparison
    failed: Failed
    drawback: str
    new_rows: NewRows
    profile: SourceProfile | None  # of the newest data that today's continues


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
    else:
        assert version
        load = partial(load_tested, registry, version, embedders)
    load_once = cache(load)
    if workers and candidate.folder and len(rows.part_rows) > 1:  # The workers lack the registry.
        scoring = _submit_scoring(load, rows, may_quote, workers)
    else:
        scoring = _submit_scoring(load_once, rows, may_quote, workers := InProcess())
    model, rivals = load_once(), rivals_of(registry, candidate.name, version, embedders)
    [scored] = workers.gather([scoring])
    return _assess(model, rows, scored, settings, rivals, lineage, may_quote)


def _embedders_of(embeddings: Iterable[Embeddings]) -> dict[str, Embedder]:
    return {each.content_key: CachedEmbedder(each) for each in embeddings}


def _load_trained(folder: str, is_refit: bool, embeddings: Iterable[Embeddings]) -> Classifier:
    """Of a refit, load the twin that can be tested. An embedder is large, so each task makes its own."""
    locate = in_work_folder(folder)
    return load_files(tested_twin(locate) if is_refit else locate, embedders=_embedders_of(embeddings))


def _submit_scoring(load: _Loader, rows: Rows, may_quote: bool, executor: Executor) -> Handle:
    test_parts = len(rows.part_rows) * rows.counts.test // rows.counts.total
    tasks = min(even_task_count(test_parts, _PARTS_A_TASK) or 1, _MOST_TASKS, rows.counts.test)
    scores = [executor.submit("test-model", _score, load, rows, task, tasks) for task in range(tasks)]
    # The short tasks come last, to fill the gaps.
    words = executor.submit("find-words", _words, load, rows) if may_quote else None
    profile = executor.submit("profile-rows", todays_profile, rows)
    counted = executor.submit("find-copies", _counted_rows, rows)
    return executor.submit("join-scores", _joined, counted, scores, profile, words)


def _test_rows(rows: Rows) -> Array:
    return np.flatnonzero(rows.index()["sides"] == TEST)


def _counted_rows(rows: Rows) -> tuple[Array, Array]:
    """Return the numbers of the test rows that count, and their positions among all test rows."""
    counted = without_copies(rows, every := _test_rows(rows))
    return counted, np.searchsorted(every, counted)


def _words(load: _Loader, rows: Rows) -> dict[str, list[str]]:
    return telling_words(load(), rows) if rows.kind.is_plain_text else {}


def _score(load: _Loader, rows: Rows, task: int, tasks: int) -> Scores:
    numbers, index = np.array_split(_test_rows(rows), tasks)[task], rows.index()
    weights = index["weights"][numbers] if "weights" in index else None
    return score(load(), rows.inputs_of(numbers), index["labels"][numbers], rows.labels, weights=weights)


def _joined(
    counted: tuple[Array, Array],
    scores: list[Scores],
    profile: SourceProfile,
    words: dict[str, list[str]] | None,
) -> _TestScores:
    return _TestScores(counted[0], Scores.join(scores).take(counted[1]), profile, words)


def _assess(
    model: Classifier,
    rows: Rows,
    scored: _TestScores,
    settings: GateSettings,
    rivals: Rivals | None,
    lineage: Lineage,
    may_quote: bool,
) -> Assessment:
    metric = _metric_for(rows, settings, lineage)
    if rivals and not rows.kind.is_comparable_to(rivals.champion.model.kind):
        raise InputError(
            f"The champion of this name does not take {rows.kind.name}s. Give this model another --name."
        )
    tested = Tested.of(model, lineage, rows, scored.numbers, scored.scores, rivals)
    rivals = rivals and mapped_rivals(rivals, map_for(rivals.champion, rows))
    scores, routing = scored.scores, routing_of(model, scored.scores)
    metrics = metrics_of(scores, len(model.labels))
    intervals, quoter = intervals_of(scores, metrics), Quoter(rows, may_quote)

    def judged_beside(champion: Champion, last_sound: PastData | None) -> _Judgement:
        comparison = compare(tested, champion, metric)
        found = suspicions_of(tested, comparison, champion, last_sound, quoter)
        if found.are_rows_rewritten:
            comparison = by_record(comparison, champion, intervals[metric])
        failed = found.failed | refit_changes(lineage.refit, model.labels, champion.refit)
        if not failed and comparison.passes(settings.tolerance):
            failed = reference_harm(tested.model, champion, metric, settings.tolerance, quoter)
        failed |= caller_changes(model, routing, champion)
        drawback = routing_drawback(routing, champion)
        return _Judgement(comparison, failed, drawback, found.new_rows, (last_sound or champion).profile)

    judged, mending = None, None
    if rivals:
        judged = _without_accepted(judged_beside(rivals.champion, rivals.last_sound), rivals, rows)
        if (judged.failed or judged.drawback) and (trusted := rivals.trusted()):
            earlier = judged_beside(trusted.champion, None)
            if mending := _mending(tested, judged, earlier, rivals.champion, trusted):
                judged = replace(earlier, comparison=judged.comparison)

    baseline = rows.target.score_baseline(scores.true, scores.weight, _training_shares(rows))
    confusion, profile, words = confusion_of(scores, rows.labels), scored.profile, scored.words
    return Assessment(
        metric=metric,
        test=metrics,
        intervals=intervals,
        per_label=label_metrics(scores, rows.labels),
        confusion=confusion,
        unseen_recall=recall_counts(
            scores.take(tested.is_typical & ~tested.known.saw(tested.index)), rows.labels
        ),
        baseline=Baseline(
            rows.labels[baseline.predicted.flat[0]],
            paired_gain(metric, tested.scores, baseline),
            gain_and_error(metric, tested.scores, baseline)[1],
            **structs.asdict(metrics_of(baseline)),
        ),
        comparison=judged.comparison if judged else None,
        data_changes=judged.failed if judged else {},
        calibration=calibration_of(scores),
        routing=routing,
        examples=None if words is None else Examples(words, confident_mistakes(scores, tested.numbers, rows)),
        copies=rows.counts.test - len(tested.numbers),
        inputs=continued_profile(profile, rows, judged.new_rows, judged.profile) if judged else profile,
        mending=mending,
        drawback=judged.drawback if judged else "",
        scope=scope_scores(model, scores, rows.labels),
        unweighted=metrics_of(tested.scores, len(model.labels)) if lineage.is_balanced else None,
    )


def _metric_for(rows: Rows, settings: GateSettings, lineage: Lineage) -> str:
    if metric := settings.gate_metric:
        return metric if metric in rows.target.metrics else "accuracy"  # Those that it lacks equal this.
    if rows.kind.default_metric != "accuracy":
        return rows.kind.default_metric
    if lineage.is_balanced:  # Class weights give up accuracy on purpose.
        return "macro_f1"
    return rows.target.default_metric


def _training_shares(rows: Rows) -> Array:
    index = rows.index()
    is_trained = index["sides"] == TRAIN
    weights = index["weights"][is_trained] if "weights" in index else None
    return shares_of(index["labels"][is_trained], len(rows.labels), weights)


def _without_accepted(judged: _Judgement, rivals: Rivals, rows: Rows) -> _Judgement:
    """The checks of the rows compare with the last sound version themselves. These others do not."""
    settled = rivals.accepted & CALLER_CHECKS
    if rivals.last_sound and set(rows.labels) <= set(rivals.last_sound.rows.labels):
        settled |= rivals.accepted & {"unreal_labels"}
    failed = {check: why for check, why in judged.failed.items() if check not in settled}
    return replace(judged, failed=failed, drawback="" if "routing_collapsed" in settled else judged.drawback)


def _mending(
    tested: Tested, now: _Judgement, earlier: _Judgement, champion: Champion, trusted: Trusted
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
