"""What some rows look like, in figures that hold no text. The gate and `drift` compare later rows with it."""

import math
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from msgspec import Struct, field

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.kinds.batches import TEXT
from chunkwise.pipeline.kinds.table import FEATURES
from chunkwise.pipeline.monitor.measures import (
    CHARACTERS,
    FEATURE_COUNT,
    FIELD,
    LENGTH,
    MISSING,
    WORDS,
    Subject,
)
from chunkwise.pipeline.monitor.samples import SAMPLE_ROWS

HASHED = (FIELD, WORDS)  # the signals whose marks are the user's data
RARE = "rare"  # It stands for every category that is not a common one. No hash is spelled so.
_MOST_SAY = 0.02  # In telling chance from change, an input counts as at most this share of the rows.


class Gauge(Struct, frozen=True):
    signal: str
    column: str | None
    rows: float  # that have a value
    mean: float
    below: list[tuple[float, float]]  # a value, and the share of the rows below it
    above: list[tuple[float, float]]


class Marks(Struct, frozen=True, omit_defaults=True):
    signal: str
    column: str | None
    shares: dict[str, float]  # of the rows with each mark. A common word or category is known by its hash.
    familiar: float = 0  # the share of a row's marks that are common ones, unless RARE is counted


class Profile(Struct, frozen=True):
    rows: float  # With weights, this is the number of unweighted rows that would tell as much.
    gauges: list[Gauge]
    marks: list[Marks]


class TrafficProfile(Profile, frozen=True):
    """A model's ordinary traffic. It is the content of `drift.json`."""

    confidence: float  # the mean probability of an answer
    centres: bytes  # of the training rows' vectors, in 8 bits

    def centres_for(self, vectors: Array | None) -> Array | None:
        return None if vectors is None else np.frombuffer(self.centres, np.int8).reshape(-1, vectors.shape[1])


class SourceProfile(Profile, frozen=True):
    """The rows that a version was made from."""

    label_shares: dict[str, float]
    copies: float  # the share of the rows that are near-copies
    unsteady: list[Subject]  # in which the newest rows differed


def gauges_of(measured: Mapping[Subject, Array], weights: Array, tails: Sequence[float]) -> list[Gauge]:
    """Each of the `tails` is a share of the rows. A gauge has the limits that cut it off, at both ends."""

    def limits(sign: int, values: Array, own: Array) -> list[tuple[float, float]]:
        found = np.unique(np.quantile(sign * values, tails, weights=own, method="inverted_cdf"))
        return [(sign * float(limit), float(own[sign * values < limit].sum())) for limit in found]

    gauges = []
    for subject, values in measured.items():
        if (is_given := ~np.isnan(values)).any():
            values, own = values[is_given].astype(float), weights[is_given] / weights[is_given].sum()
            below, above = limits(1, values, own), limits(-1, values, own)
            gauges.append(Gauge(*subject, telling_rows(own), float(values @ own), below, above))
    return gauges


def marks_of(subject: Subject, own: list[set[str]], weights: Array, common: Sequence[str] = ()) -> Marks:
    """Of words and categories, only the `common` hashes are kept. RARE among them pools the others."""
    if subject.signal not in HASHED:
        return Marks(*subject, dict(sorted(shares_of(own, weights).items())))
    keys = as_stored(own, common)
    shares = shares_of(keys, weights)
    familiar = 0 if RARE in common else float(familiarity(keys, common) @ weights)
    return Marks(*subject, {key: shares.get(key, 0) for key in common}, familiar)


def as_stored(marks: Iterable[set[str]], common: Collection[str]) -> list[set[str]]:
    known, keys = set(common), [set(map(hashed, own)) for own in marks]
    return [{key if key in known else RARE for key in own} for own in keys] if RARE in known else keys


def familiarity(keys: list[set[str]], common: Collection[str]) -> Array:
    known = set(common)
    return np.array([len(own & known) / max(len(own), 1) for own in keys])


def telling_rows(weights: Array) -> float:
    """Repeats of a row tell less than new rows do, but a flood of one row must not hide itself."""
    return effective_rows(weights.clip(max=max(_MOST_SAY * weights.sum(), np.median(weights))))


def shares_of(marks: list[set[str]], weights: Array) -> dict[str, float]:
    shares: dict[str, float] = {}
    for own, weight in zip(marks, weights.tolist(), strict=True):
        for mark in own:
            shares[mark] = shares.get(mark, 0) + weight
    return shares


def hashed(word: str) -> str:
    return f"{zlib.crc32(word.encode()):08x}"


class _StoredColumn(Struct, frozen=True):
    words: dict[str, float] = field(default_factory=dict)  # or categories
    familiar: float = 0
    signs: dict[str, float] = field(default_factory=dict)
    sizes: list[tuple[float, float, float]] = field(default_factory=list)  # with the shares below and up to


class ProfileByColumn(Struct, frozen=True):
    """A source's profile in format 1 of `validation.json`. It tells neither its means nor its rows."""

    columns: dict[str, _StoredColumn]
    label_shares: dict[str, float]
    copies: float
    unsteady: list[str] = field(default_factory=list)  # such as "month: sizes"

    def converted(self) -> SourceProfile:
        gauges, marks, unsteady = [], [], []
        for name, column in self.columns.items():
            shares = dict(column.signs)
            empty = shares.pop("no value", 0)
            if name == TEXT:
                words, signs, sizes = Subject(WORDS), Subject(CHARACTERS), Subject(LENGTH)
            else:
                words, signs, shares = Subject(FIELD, name), Subject(MISSING, name), {"": empty}
                sizes = Subject(FEATURE_COUNT, name) if name == FEATURES else words
            below = [(at, share) for at, share, _ in column.sizes]
            above = [(at, 1 - up_to) for at, _, up_to in column.sizes]
            gauges.append(Gauge(*sizes, SAMPLE_ROWS, math.nan, below, above))
            marks += [Marks(*words, column.words, column.familiar), Marks(*signs, shares)]
            aspects = {"words": words, "signs": signs, "sizes": sizes}
            unsteady += [each for aspect, each in aspects.items() if f"{name}: {aspect}" in self.unsteady]
        return SourceProfile(SAMPLE_ROWS, gauges, marks, self.label_shares, self.copies, unsteady)
