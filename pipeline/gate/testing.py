"""The part of validation that needs no champion. On large data, the workers do it side by side."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, Handle, even_task_count
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import TEST
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import CachedEmbedder, Embeddings
from chunkwise.pipeline.gate.checks.input_changes import todays_profile
from chunkwise.pipeline.gate.copies import without_copies
from chunkwise.pipeline.gate.report.examples import telling_words
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.monitor.profiles import Profile
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import load_files, tested_twin
from chunkwise.pipeline.predict.work_folder import in_work_folder
from chunkwise.pipeline.targets.predictions import Scores

_PARTS_A_TASK, _MOST_TASKS = 4, 64  # Each task has to load the model.

ModelLoader = Callable[[], Classifier]


class TestScores(NamedTuple):
    numbers: Array  # of the test rows, among which a flood of copies counts once
    scores: Scores  # on those
    profile: Profile
    words: dict[str, list[str]] | None  # None if the report may quote no text


def embedders_of(embeddings: Iterable[Embeddings]) -> dict[str, Embedder]:
    return {each.content_key: CachedEmbedder(each) for each in embeddings}


def load_candidate(folder: str, is_refit: bool, embedders: Mapping[str, Embedder]) -> Classifier:
    """Load a trained model from the work folder. Of a refit, load the twin that can be tested."""
    locate = in_work_folder(folder)
    return load_files(tested_twin(locate) if is_refit else locate, embedders=embedders)


def load_on_worker(folder: str, is_refit: bool, embeddings: Iterable[Embeddings]) -> Classifier:
    """The client's embedders hold a key for each row, so a task makes its own."""
    return load_candidate(folder, is_refit, embedders_of(embeddings))


def submit_examination(load: ModelLoader, rows: Rows, may_quote: bool, executor: Executor) -> Handle:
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


def _words(load: ModelLoader, rows: Rows) -> dict[str, list[str]]:
    return telling_words(load(), rows) if rows.kind.is_plain_text else {}


def _score(load: ModelLoader, rows: Rows, task: int, tasks: int) -> Scores:
    numbers, index = np.array_split(_test_rows(rows), tasks)[task], rows.index()
    weights = index["weights"][numbers] if "weights" in index else None
    return score(load(), rows.inputs_of(numbers), index["labels"][numbers], rows.labels, weights=weights)


def _joined(
    counted: tuple[Array, Array], scores: list[Scores], profile: Profile, words: dict[str, list[str]] | None
) -> TestScores:
    return TestScores(counted[0], Scores.join(scores).take(counted[1]), profile, words)
