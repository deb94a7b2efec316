"""The validate step: scores a candidate on its test rows, and judges it beside the champion."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, Handle, InProcess, even_task_count
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.split import TEST, TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import CachedEmbedder, Embeddings
from chunkwise.pipeline.gate.assessment import Assessment, Baseline, Mending
from chunkwise.pipeline.gate.checks import CALLER_CHECKS
from chunkwise.pipeline.gate.checks.input_changes import continued_profile, todays_profile
from chunkwise.pipeline.gate.checks.suspicions import Judgement, judged_beside
from chunkwise.pipeline.gate.class_weights import as_judged
from chunkwise.pipeline.gate.comparison import Tested, recall_counts
from chunkwise.pipeline.gate.copies import without_copies
from chunkwise.pipeline.gate.mapping import map_for, mapped_rivals
from chunkwise.pipeline.gate.report.columns import column_effects
from chunkwise.pipeline.gate.report.examples import Examples, confident_mistakes, telling_words
from chunkwise.pipeline.gate.reruns import registered
from chunkwise.pipeline.gate.rivals import Champion, Rivals, Trusted, load_tested, rivals_of
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.metrics.calibration import calibration_of, routing_of, scope_scores
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import confusion_of, label_metrics, metrics_of
from chunkwise.pipeline.metrics.uncertainty import gain_and_error, intervals_of, paired_gain
from chunkwise.pipeline.monitor.known_rows import KnownRows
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
        tasks = _submit_scoring(load, rows, may_quote, workers)
    else:
        tasks = _submit_scoring(load_once, rows, may_quote, workers := InProcess())
    model, rivals = load_once(), rivals_of(registry, candidate.name, version, embedders)
    *parts, effects, words, profile, numbers = workers.gather(tasks)
    scores = Scores.join(parts).take(np.searchsorted(_test_rows(rows), numbers))

    metric, known = _metric_for(rows, settings, lineage), KnownRows.of(rows)
    metrics, routing = metrics_of(scores, len(model.labels)), routing_of(model, scores)
    intervals, plain, fair = intervals_of(scores, metrics), as_judged(model, lineage, known), scores
    if lineage.is_balanced:
        fair = score(plain, rows.inputs_of(numbers), scores.true, rows.labels, weights=scores.weight)
    picked = rivals.picked if rivals else np.empty(0, np.uint64)
    tested = Tested(plain, lineage, rows, known, numbers, fair, routing, metric, intervals, picked)
    judged, mending = None, None
    if rivals:
        judged, mending = _judged_beside_rivals(tested, rivals, settings.tolerance, Quoter(rows, may_quote))
    return Assessment(
        metric=metric,
        test=metrics,
        intervals=intervals,
        per_label=label_metrics(scores, rows.labels),
        confusion=confusion_of(scores, rows.labels),
        unseen_recall=recall_counts(scores.take(tested.is_typical & ~known.saw(tested.index)), rows.labels),
        baseline=_baseline(tested),
        comparison=judged.comparison if judged else None,
        data_changes=judged.failed if judged else {},
        calibration=calibration_of(scores),
        routing=routing,
        examples=Examples(words, confident_mistakes(scores, numbers, rows, list(effects)))
        if may_quote
        else None,
        copies=rows.counts.test - len(numbers),
        inputs=continued_profile(profile, rows, judged.new_rows, judged.profile) if judged else profile,
        mending=mending,
        drawback=judged.drawback if judged else "",
        scope=scope_scores(model, scores, rows.labels),
        column_effects=effects,
        unweighted=metrics_of(fair, len(model.labels)) if lineage.is_balanced else None,
    )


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


def _test_rows(rows: Rows) -> Array:
    return np.flatnonzero(rows.index()["sides"] == TEST)


def _counted_rows(rows: Rows) -> Array:
    return without_copies(rows, _test_rows(rows))


def _effects(load: _Loader, rows: Rows) -> dict[str, float]:
    return column_effects(load(), rows) if rows.kind.fields else {}


def _words(load: _Loader, rows: Rows, may_quote: bool) -> dict[str, list[str]]:
    return telling_words(load(), rows) if may_quote and rows.kind.is_plain_text else {}


def _score(load: _Loader, rows: Rows, task: int, tasks: int) -> Scores:
    numbers, index = np.array_split(_test_rows(rows), tasks)[task], rows.index()
    weights = index["weights"][numbers] if "weights" in index else None
    return score(load(), rows.inputs_of(numbers), index["labels"][numbers], rows.labels, weights=weights)


def _metric_for(rows: Rows, settings: GateSettings, lineage: Lineage) -> str:
    if metric := settings.gate_metric:
        return metric if metric in rows.target.metrics else "accuracy"  # Those that it lacks equal this.
    if rows.kind.default_metric != "accuracy":
        return rows.kind.default_metric
    if lineage.is_balanced:  # Class weights give up accuracy on purpose.
        return "macro_f1"
    return rows.target.default_metric


def _baseline(tested: Tested) -> Baseline:
    rows, scores, index = tested.rows, tested.scores, tested.rows.index()
    is_trained = index["sides"] == TRAIN
    weights = index["weights"][is_trained] if "weights" in index else None
    shares = shares_of(index["labels"][is_trained], len(rows.labels), weights)
    own = rows.target.score_baseline(scores.true, scores.weight, shares)
    gain, error = paired_gain(tested.metric, scores, own), gain_and_error(tested.metric, scores, own)[1]
    return Baseline(rows.labels[own.predicted.flat[0]], gain, error, **structs.asdict(metrics_of(own)))


def _judged_beside_rivals(
    tested: Tested, rivals: Rivals, tolerance: float, quoter: Quoter
) -> tuple[Judgement, Mending | None]:
    rows = tested.rows
    if not rows.kind.is_comparable_to(rivals.champion.model.kind):
        raise InputError(
            f"The champion of this name does not take {rows.kind.name}s. Give this model another --name."
        )
    rivals = mapped_rivals(rivals, map_for(rivals.champion, rows))
    judged = judged_beside(tested, rivals.champion, rivals.last_sound, tolerance, quoter)
    judged = _without_accepted(judged, rivals, rows)
    if (judged.failed or judged.drawback) and (trusted := rivals.trusted()):
        earlier = judged_beside(tested, trusted.champion, None, tolerance, quoter)
        if mending := _mending(tested, judged, earlier, rivals.champion, trusted):
            return replace(earlier, comparison=judged.comparison), mending
    return judged, None


def _without_accepted(judged: Judgement, rivals: Rivals, rows: Rows) -> Judgement:
    """The checks of the rows compare with the last sound version themselves. These others do not."""
    settled = rivals.accepted & CALLER_CHECKS
    if rivals.last_sound and set(rows.labels) <= set(rivals.last_sound.rows.labels):
        settled |= rivals.accepted & {"unreal_labels"}
    failed = {check: why for check, why in judged.failed.items() if check not in settled}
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
