"""What a version's inputs look like, in figures that hold no text, and how other rows differ from that."""

import math
import re
import string
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import Struct, field

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.kinds.batches import TEXT, first_match
from chunkwise.pipeline.kinds.categories import canonical
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.table import CATEGORIES, FEATURES, NUMBERS
from chunkwise.pipeline.monitor.ascii_words import letter_runs
from chunkwise.pipeline.monitor.samples import Sample

FEWEST_ROWS = 20
_COMMON_SHARE, _COMMON_ROWS = 0.01, 4
_LEAST_GAP, _LEAST_ODDS_RATIO = 0.2, 10
_ONE_WORD = 0.6  # One word counts for less, because words come and go with the topics.
_QUANTILES = np.linspace(0.05, 0.95, 10)
_START, _END = 500, 200  # characters of a long text that are looked at
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W\d_]+")
_PUNCTUATION = frozenset(string.punctuation)
_EMPTY = "no value"
_SIGNS = {
    "a digit": re.compile(r"\d"),
    "a capital letter": re.compile(r"[A-Z]"),
    "a small letter": re.compile(r"[a-z]"),
    "a character beyond ASCII": re.compile(r"[^\x00-\x7f]"),
    "a space": re.compile(r" "),
}


class ColumnProfile(Struct, frozen=True, omit_defaults=True):
    """A category counts as a word. A text's size is its length, and a number's is the number."""

    words: dict[str, float] = field(default_factory=dict)  # the share of rows with each common one, by hash
    familiar: float = 0  # the share of a row's words that are common ones
    signs: dict[str, float] = field(default_factory=dict)  # likewise, for punctuation and kinds of character
    sizes: list[tuple[float, float, float]] = field(
        default_factory=list
    )  # with the shares below and up to it


class Profile(Struct, frozen=True):
    columns: dict[str, ColumnProfile]
    label_shares: dict[str, float]
    copies: float  # the share of the rows that are near-copies
    unsteady: list[str] = field(default_factory=list)  # the subjects in which the newest rows differed


@dataclass(frozen=True)
class Difference:
    subject: str  # a column, and whether it is in its words, signs or sizes
    is_of_text: bool
    gap: float  # from 0 to 1
    description: str
    rows: Array  # the numbers of rows that show it


@dataclass(frozen=True)
class _Column:
    role: str
    words: list[set[str]]
    signs: list[set[str]]
    sizes: Array  # NaN where there is none


def profile_of(kind: InputKind, sample: Sample, copies: float) -> Profile:
    even, columns = np.full(len(sample), 1 / len(sample)), {}
    least = max(_COMMON_SHARE, _COMMON_ROWS / len(sample))
    for name, column in _columns(kind, sample, {}):
        words = {word: share for word, share in shares_of(column.words, even).items() if share >= least}
        sizes = column.sizes[~np.isnan(column.sizes)]
        marks = np.unique(np.quantile(sizes, _QUANTILES, method="lower")).tolist() if len(sizes) else []
        columns[name] = ColumnProfile(
            {hashed(word): round(share, 3) for word, share in sorted(words.items())},
            round(float(_familiar(column.words, set(words)).mean()), 3),
            {sign: round(share, 3) for sign, share in sorted(shares_of(column.signs, even).items())},
            [
                (at, round(float((sizes < at).mean()), 3), round(float((sizes <= at).mean()), 3))
                for at in marks
            ],
        )
    shares = {label: round(rows / len(sample), 4) for label, rows in sorted(Counter(sample.labels).items())}
    return Profile(columns, shares, round(copies, 3))


def balanced(sample: Sample, label_shares: Mapping[str, float]) -> Array:
    """Weigh the rows so that their labels have these shares, which takes a season out of a comparison.
    The weights add up to the share of the labels that the sample has."""
    labels, label_of_row = np.unique(sample.labels, return_inverse=True)
    shares = np.array([label_shares.get(label, 0) for label in labels], float)
    return np.asarray(sample.weights * (shares / np.bincount(label_of_row, sample.weights))[label_of_row])


def differences(
    profile: Profile, kind: InputKind, sample: Sample, may_quote: bool
) -> list[Difference] | None:
    """Return how the sample differs, most first. Return None if its rows or labels are too few to tell."""
    weights = balanced(sample, profile.label_shares)
    if weights.sum() < 0.5 or effective_rows(weights) < FEWEST_ROWS:
        return None
    sample, weights = sample.take(weights > 0), weights[weights > 0] / weights.sum()
    found = []
    for name, column in _columns(kind, sample, profile.columns):
        if before := profile.columns.get(name):
            where = "the text" if column.role == TEXT else f"the column {name!r}"
            for aspect, gap, what, shows in _column_differences(before, column, weights, may_quote):
                subject, rows = f"{name}: {aspect}", sample.numbers[shows]
                found.append(Difference(subject, column.role == TEXT, gap, f"{where} {what}", rows))
    return sorted(found, key=lambda each: (-each.gap, each.description))


def _column_differences(
    before: ColumnProfile, column: _Column, weights: Array, may_quote: bool
) -> Iterator[tuple[str, float, str, Array]]:
    def moved(what: str, then: float, now: float) -> str:
        return f"has {what} in {now:.0%} of them, against {then:.0%} before"

    noun = "word" if column.role == TEXT else "value"
    signs, words = shares_of(column.signs, weights), shares_of(column.words, weights)
    for sign in sorted(signs.keys() | before.signs.keys()):
        if gap := _gap(then := before.signs.get(sign, 0), now := signs.get(sign, 0)):
            shows = np.array([(sign in each) == (now > then) for each in column.signs])
            yield "signs", gap, moved(repr(sign) if len(sign) == 1 else sign, then, now), shows
    by_hash = {hashed(word): word for word in sorted(words)}
    common = {key for key, word in by_hash.items() if words[word] > _LEAST_GAP}
    for key in sorted(common | before.words.keys()):
        word = by_hash.get(key)
        if gap := _gap(then := before.words.get(key, 0), now := words[word] if word else 0):
            what = f"the {noun} {word[:40]!r}" if word and may_quote else f"a certain {noun}"
            shows = np.array([(word in each) == (now > then) for each in column.words])
            yield "words", gap * (_ONE_WORD if column.role == TEXT else 1), moved(what, then, now), shows
    familiar = _familiar(column.words, {word for key, word in by_hash.items() if key in before.words})
    if (now := float(familiar @ weights)) < before.familiar / 2 and before.familiar > 0.3:
        what = f"has unfamiliar {noun}s: {now:.0%} are common ones, against {before.familiar:.0%} before"
        yield "words", 1 - now / before.familiar, what, familiar <= now
    if before.sizes and effective_rows(weights[has_size := ~np.isnan(column.sizes)]) >= FEWEST_ROWS:
        sizes, shares = column.sizes[has_size], weights[has_size] / weights[has_size].sum()
        gap = max(
            max(abs(shares[sizes < at].sum() - below), abs(shares[sizes <= at].sum() - up_to))
            for at, below, up_to in before.sizes
        )
        then = next((at for at, _, up_to in before.sizes if up_to >= 0.5), before.sizes[-1][0])
        what = "values" if column.role == NUMBERS else "lengths"
        now = float(np.median(sizes))
        shows = column.sizes >= now if now > then else column.sizes <= now
        yield "sizes", gap, f"has {what} around {now:.6g}, against {then:.6g} before", shows


def _gap(then: float, now: float) -> float:
    """Return how far a share has moved, or 0 if it is still of the same order."""
    low, high = sorted((then, now))
    is_large = high - low > _LEAST_GAP and high * (1 - low) >= _LEAST_ODDS_RATIO * low * (1 - high)
    return high - low if is_large else 0


def _columns(
    kind: InputKind, sample: Sample, earlier: Mapping[str, ColumnProfile]
) -> Iterator[tuple[str, _Column]]:
    """A column that an `earlier` profile has gets the name that it has there."""
    for role, name, cells in kind.cells_by_column(sample.inputs):
        name = first_match(list(earlier), [name]) or name
        if role == CATEGORIES:  # Some stored profiles have a category as it was spelled.
            stored = earlier[name].words if name in earlier else {}
            forms = {cell: cell if hashed(cell) in stored else canonical(cell) for cell in set(cells)}
            cells = [forms[cell] for cell in cells]
        signs: list[set[str]] = [set() if cell else {_EMPTY} for cell in cells]
        if role == NUMBERS:
            words, sizes = [], [float(cell) if cell else math.nan for cell in cells]
        elif role == CATEGORIES:
            words, sizes = [{cell} if cell else set() for cell in cells], [math.nan] * len(cells)
        elif role == FEATURES:
            words = [{pair.partition(":")[0] for pair in cell.split()} for cell in cells]
            sizes = list(map(len, words))
        else:
            texts = list(map(both_ends, cells))
            words, sizes = list(map(_words_of, texts)), list(map(len, cells))
            for own, text in zip(signs, texts, strict=True):
                own.update(signs_of(text))
        yield name or role, _Column(role, words or [set()] * len(cells), signs, np.array(sizes, float))


def _words_of(text: str) -> set[str]:
    return letter_runs(text) if text.isascii() else set(_WORD.findall(text.lower()))


def both_ends(text: str) -> str:
    return text if len(text) <= _START + _END else f"{text[:_START]} {text[-_END:]}"


def signs_of(text: str) -> set[str]:
    return {*_PUNCTUATION.intersection(text), *(sign for sign, has in _SIGNS.items() if has.search(text))}


def shares_of(marks: list[set[str]], weights: Array) -> dict[str, float]:
    shares: dict[str, float] = {}
    for own, weight in zip(marks, weights.tolist(), strict=True):
        for mark in own:
            shares[mark] = shares.get(mark, 0) + weight
    return shares


def _familiar(words: list[set[str]], common: set[str]) -> Array:
    return np.array([len(own & common) / max(len(own), 1) for own in words])


def hashed(word: str) -> str:
    return f"{zlib.crc32(word.encode()):08x}"
