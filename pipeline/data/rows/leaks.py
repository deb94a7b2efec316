"""Text that gives its label away. A model that reads the answer scores well, and then fails on new rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from chunkwise.pipeline.core.arrays import Array, as_table
from chunkwise.pipeline.kinds.packed import Inputs

SAMPLE_ROWS = 2000
LEAK_WARNING = "The text gives its label away"  # Versions store it, and the gate looks for it there.
_FEWEST_ROWS = 30
_START, _END = 1500, 500  # characters of a long text that are looked at
_WORD = re.compile(r"\w+(?:[.\-/]\w+)*")
_HEADER_LINE = re.compile(r"^([A-Za-z][\w-]{0,40}):(.*)", re.MULTILINE)
_NAMES_ITS_LABEL = 0.6  # This share is high because honest texts also name their topic now and then.
_HAS_MARKER = 0.8

Row = tuple[str, str]  # text and label


class RowSample:
    """Keeps the rows with the lowest keys, so that the sample does not depend on the source's order."""

    def __init__(self) -> None:
        self._rows: dict[int, Row] = {}
        self._highest = np.uint64(2**64 - 1)

    def wanted(self, keys: Array, labels: Array) -> Array:
        """Return the positions of those of these rows that may belong in the sample."""
        rows = np.flatnonzero((keys <= self._highest) & (as_table(labels)[:, 0] >= 0))
        return np.asarray(rows[keys[rows] <= np.unique(keys[rows])[:SAMPLE_ROWS].max(initial=0)])

    def add(self, keys: Array, texts: Inputs, labels: list[list[str]]) -> None:
        for key, text, own in zip(keys.tolist(), texts.strings(), labels, strict=True):
            self._rows[key] = (shortened(text), min(own))  # Of several labels, the first stands for the row.
        if len(self._rows) > SAMPLE_ROWS:
            self._rows = dict(sorted(self._rows.items())[:SAMPLE_ROWS])
            self._highest = np.uint64(max(self._rows))

    def rows(self) -> list[Row]:
        return [row for _, row in sorted(self._rows.items())]


_Worded = tuple[list[str], str]  # a text's words, and its label


def shortened(text: str) -> str:
    return text if len(text) <= _START + _END else f"{text[:_START]}\n{text[-_END:]}"


def leak_in(rows: list[Row]) -> str | None:
    """Say how the texts give their labels away, if they do."""
    if len(rows) < _FEWEST_ROWS or len({label for _, label in rows}) < 2:
        return None
    worded = [(_WORD.findall(text.casefold()), label) for text, label in rows]
    return _header_that_names_the_label(rows) or _label_in_text(worded) or _marker_words(worded)


def leak_warning(rows: list[Row]) -> str | None:
    return (found := leak_in(rows)) and (
        f"{LEAK_WARNING}: {found}. If new rows will lack that, the scores are too high. "
        "Remove it; --strip-mail removes mail headers, quotes and signatures."
    )


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} "


def _phrases(rows: Sequence[tuple[object, str]]) -> dict[str, str]:
    return {label: _spaced(_WORD.findall(label.casefold())) for label in {label for _, label in rows}}


def _header_that_names_the_label(rows: list[Row]) -> str | None:
    phrases = _phrases(rows)
    present: Counter[str] = Counter()
    naming: Counter[str] = Counter()
    for text, label in rows:
        for name, value in dict(_HEADER_LINE.findall(text)).items():
            present[name] += 1
            naming[name] += phrases[label] in _spaced(_WORD.findall(value.casefold()))
    for name, count in naming.most_common(1):
        if count >= 0.2 * len(rows) and count >= 0.8 * present[name]:
            return f"in {count / len(rows):.0%} of the rows, a '{name}:' header line names it"
    return None


def _label_in_text(rows: list[_Worded]) -> str | None:
    phrases, texts = _phrases(rows), [_spaced(words) for words, _ in rows]
    labels = sorted(phrases)
    another = dict(zip(labels, labels[1:] + labels[:1], strict=True))
    own, other = (
        sum(phrases[choose(label)] in text for text, (_, label) in zip(texts, rows, strict=True))
        for choose in (str, another.__getitem__)
    )
    if own >= _NAMES_ITS_LABEL * len(rows) and other <= own / 2:
        return f"{own / len(rows):.0%} of the rows hold their own label"
    return None


def _marker_words(rows: list[_Worded]) -> str | None:
    """Look for a word that nearly all rows of one label have, and hardly any others."""
    sizes = Counter(label for _, label in rows)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for words, label in rows:
        counts[label].update(set(words))
    everywhere: Counter[str] = Counter()
    for own in counts.values():
        everywhere.update(own)
    markers = {}
    for label, size in sizes.most_common():
        common = [word for word, count in counts[label].items() if size >= 5 and count >= 0.95 * size]
        for word in sorted(common, key=lambda word: (-counts[label][word], word)):
            if everywhere[word] - counts[label][word] <= 0.02 * min(size, len(rows) - size):
                markers[label] = word
                break
    covered = sum(sizes[label] for label in markers)
    if covered >= _HAS_MARKER * len(rows) or (len(sizes) == 2 and covered >= _FEWEST_ROWS):
        label, word = next(iter(markers.items()))
        return f"nearly all rows of {label!r}, and hardly any others, have the word {word!r}"
    return None
