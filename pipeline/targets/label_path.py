"""Nested labels, such as an area and one of its topics. Each answer is one valid path.

The model learns the labels that end a path as if they were the only ones. A label's probability is that of
all paths through it. The rows keep all their labels, so a path is scored and judged like any list.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from itertools import pairwise, takewhile
from operator import itemgetter
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, log_softmax
from chunkwise.pipeline.targets.label_arrays import NO_LABEL, from_pairs, indicator, names_of, pairs_of
from chunkwise.pipeline.targets.predictions import HeldOutLogits, Predictions
from chunkwise.pipeline.targets.routing import lowest_threshold
from chunkwise.pipeline.targets.several_labels import LabelLists, SeveralLabels
from chunkwise.pipeline.targets.target import Columns, Confidence, Target, pool

# A few slips must not change the form of the answers overnight. But a topic such as `other`, which really
# occurs in several areas, is no slip.
_MOST_STRAYS, _MOST_STRAYS_OF_A_LABEL = 0.02, 0.1
_MOST_STRAYS_TO_TELL = 0.2  # With more, the columns were hardly meant to nest.


class LabelPath(LabelLists, frozen=True, tag="path"):
    """Its labels may be more than a model has, since some occur only among the test rows."""

    parents: tuple[int, ...]  # for each label, the one above it or NO_LABEL
    ends: tuple[int, ...]  # the labels that end a path
    thresholds: tuple[float, ...] = ()  # for each level, the probability from which its label is sure

    gives: ClassVar[str] = "a path of labels"

    @cached_property
    def paths(self) -> Array:
        """Return the path to each label, from the top. NO_LABEL fills the rest."""
        paths = [_path_to(label, self.parents) for label in range(len(self.parents))]
        depth = max(map(len, paths))
        return np.array([path + [NO_LABEL] * (depth - len(path)) for path in paths])

    def learned(self, labels: Array) -> Array:
        depths = np.append((self.paths >= 0).sum(axis=1), 0)
        return np.asarray(labels[np.arange(len(labels)), depths[labels].argmax(axis=1)], np.int32)

    def implied(self, labels: Array) -> Array:
        rows, own = pairs_of(labels)
        known = own < len(self.parents)
        places, above = pairs_of(self.paths[own[known]])
        return from_pairs(np.append(rows, rows[known][places]), np.append(own, above), len(labels))

    def calibrate(
        self, held_out: Callable[[], HeldOutLogits], temperature: float, precision: float | None
    ) -> Confidence:
        held_out = cache(held_out)
        confidence = super().calibrate(held_out, temperature, precision)
        if not (precision and confidence.routing):
            return confidence
        held, thresholds = held_out(), []
        found = confidence.predictions(held.logits)
        # Without this bound, the many easy rows would pay for wild guesses at the area of the others.
        least = min(confidence.routing.threshold, precision)
        for given, true in zip(self.paths[found.likeliest].T, self.paths[held.labels].T, strict=True):
            rows = np.flatnonzero(given >= 0)
            chances, is_right = np.exp(found.logs[rows, given[rows]]), (given == true)[rows]
            thresholds.append(max(lowest_threshold(chances, is_right, precision), least))
        return confidence._replace(target=structs.replace(self, thresholds=tuple(thresholds)))

    def check(self, labels: int) -> None:
        count = len(self.parents)
        if count < labels or not all(NO_LABEL <= each < count for each in self.parents + self.ends):
            raise ValueError("its paths do not fit its labels")
        if self.paths[:labels].max() >= labels or self.paths.shape[1] > count:
            raise ValueError("its paths do not lead to the top")

    def predictions(self, logits: Array) -> Predictions:
        labels = logits.shape[1]
        ranking = log_softmax(np.where(np.isin(np.arange(labels), self.ends), logits, -np.inf))
        logs, paths = self._through_each(ranking), self.paths[ranking.argmax(axis=1)]
        return self.giving(indicator(paths, labels), logs)._replace(ranking=ranking)

    def giving(self, given: Array, logs: Array) -> Predictions:
        """A path is as likely as its last label, which is its least likely one."""
        last = np.where(given, logs, np.inf).argmin(axis=1)
        ranking = np.where(indicator(last, logs.shape[1]), logs, -np.inf)
        return super().giving(given, logs)._replace(confidence=np.exp(ranking.max(axis=1)), ranking=ranking)

    def rivals(self, labels: int) -> int:
        return sum(end < labels for end in self.ends)

    def label_lists(self, predictions: Predictions, names: Sequence[str]) -> list[list[str]]:
        return names_of(self.paths[predictions.likeliest], names)

    def more_columns(
        self, predictions: Predictions, names: Sequence[str], threshold: float | None
    ) -> Columns:
        lists, paths = self.label_lists(predictions, names), self.paths[predictions.likeliest]
        chances = np.exp(np.take_along_axis(predictions.logs, paths, axis=1)).tolist()
        probabilities = [own[: len(path)] for path, own in zip(lists, chances, strict=True)]
        columns: Columns = {"labels": lists, "probabilities": probabilities}
        if threshold is not None:
            levels = (self._sure_levels(own, threshold) for own in probabilities)
            columns["sure_labels"] = [path[:sure] for path, sure in zip(lists, levels, strict=True)]
        return columns

    def serves_callers_of(self, other: Target) -> bool:
        return isinstance(other, LabelPath | SeveralLabels)

    def reweighted(self, predictions: Predictions, then: Array, now: Array) -> Array:
        return self._through_each(super().reweighted(predictions, then, now))

    def _merged(self, logs: Array, numbers: Array) -> Array:
        """Labels of one level exclude each other, so their probabilities add up."""
        return np.asarray(np.minimum(pool(np.logaddexp, logs, numbers), 0))

    def _through_each(self, ranking: Array) -> Array:
        """From the log-probability that a path ends at each label, to that it passes through it."""
        chances = np.exp(ranking).T
        through = np.zeros_like(chances)
        for level in self.paths[: len(chances)].T:
            np.add.at(through, level[level >= 0], chances[level >= 0])
        return np.asarray(np.log(through.T.clip(1e-300, 1)))

    def _sure_levels(self, probabilities: list[float], threshold: float) -> int:
        if probabilities[-1] >= threshold:
            return len(probabilities)
        is_sure = (
            chance >= least for chance, least in zip(probabilities[:-1], self.thresholds, strict=False)
        )
        return len(list(takewhile(bool, is_sure)))


class Nesting(NamedTuple):
    target: LabelPath | None  # None if too many rows stray
    strays: int  # the rows whose labels are no path. A path's model learns them by their last label.
    straying: list[int]  # those last labels


def find_nesting(
    learned: Array, tested: Array, count: int, columns: Iterable[tuple[int, int]]
) -> Nesting | None:
    """Find out whether the learned rows show that each label of one column belongs to one of the next.
    Return None if they are far from that.

    `columns` pairs each label with each column that it occurs in. The one with the fewest labels is the top.
    """
    columns = set(columns)
    sizes, levels = Counter(column for _, column in columns), [(count + 1, 0)] * count
    for label, column in columns:
        levels[label] = min(levels[label], (sizes[column], column))
    trained, only_tested = _chains(learned, levels), _chains(tested, levels)
    if any(levels[upper] == levels[lower] for chain in trained for upper, lower in pairwise(chain)):
        return None
    votes = _votes(trained)
    every = _votes(only_tested) | votes
    parents = tuple(
        max(every.get(label, {NO_LABEL: 0}).items(), key=itemgetter(1))[0] for label in range(count)
    )
    strays = Counter(
        {chain: rows for chain, rows in trained.items() if list(chain) != _path_to(chain[-1], parents)}
    )
    leaves = {chain[-1] for chain in trained + only_tested} - set(parents)
    ends = leaves | {chain[-1] for chain in trained - strays}
    if len(ends) < 2 or max(parents) < 0 or strays.total() > _MOST_STRAYS_TO_TELL * trained.total():
        return None
    is_shared = any(
        own.total() - max(own.values()) > max(1, _MOST_STRAYS_OF_A_LABEL * own.total())
        for own in votes.values()
    )
    is_nested = not is_shared and strays.total() <= _MOST_STRAYS * trained.total()
    straying = list(dict.fromkeys(chain[-1] for chain, _ in strays.most_common()))
    return Nesting(LabelPath(parents, tuple(sorted(ends))) if is_nested else None, strays.total(), straying)


def _chains(labels: Array, levels: list[tuple[int, int]]) -> Counter[tuple[int, ...]]:
    """Count the rows that have each list of labels, ordered from the top."""
    chains = Counter[tuple[int, ...]]()
    for row, rows in zip(*np.unique(labels, axis=0, return_counts=True), strict=True):
        chains[tuple(sorted(row[row >= 0].tolist(), key=levels.__getitem__))] += int(rows)
    return chains


def _votes(chains: Counter[tuple[int, ...]]) -> dict[int, Counter[int]]:
    """For each label, count its rows by the label above it. An empty cell there says nothing."""
    votes = defaultdict[int, Counter[int]](Counter)
    for chain, rows in chains.items():
        for upper, lower in pairwise(chain):
            votes[lower][upper] += rows
    return dict(votes)


def _path_to(label: int, parents: Sequence[int]) -> list[int]:
    path = [label]
    while parents[path[0]] != NO_LABEL and len(path) <= len(parents):  # A damaged model may have a loop.
        path.insert(0, parents[path[0]])
    return path
