"""What is measured of each row, in the same way for the rows of a profile and for those compared with it."""

import re
import string
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.fast_paths import plain_code, repays_compiling
from chunkwise.pipeline.kinds.bags import KeyTable, bags_of, without_pairs
from chunkwise.pipeline.kinds.batches import IMAGE, TEXT
from chunkwise.pipeline.kinds.image import pixels_of
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import CATEGORIES, DATES, FEATURES, NUMBERS
from chunkwise.pipeline.kinds.text import UNSPACED
from chunkwise.pipeline.kinds.tokens import Vocabulary, word_keys
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.scope import Neighbours, leads_of
from chunkwise.pipeline.targets.predictions import Predictions

# The signals. Those of the first two lines take a model.
LABELS, CONFIDENCE, OUT_OF_SCOPE = "labels", "confidence", "out_of_scope"
UNKNOWN_WORDS, EMBEDDINGS = "unknown_words", "embeddings"
LENGTH, CHARACTERS, WORDS = "length", "characters", "words"
FIELD, MISSING, FEATURE_COUNT = "field", "missing", "feature_count"
BRIGHTNESS, CONTRAST = "brightness", "contrast"

_START, _END = 500, 200  # characters of a long text that are looked at
_WORD = re.compile(rf"[{UNSPACED}]|[^\W\d_]+")
_WHOLE_WORD = re.compile(r"\b[^\W\d_]{3,40}\b(?!['\u2019]t)")  # The tokenizer has no `don` in `don't`.
_PUNCTUATION = frozenset(string.punctuation)
_SIGNS = {
    "a digit": re.compile(r"\d"),
    "a capital letter": re.compile(r"[A-Z]"),
    "a small letter": re.compile(r"[a-z]"),
    "a character beyond ASCII": re.compile(r"[^\x00-\x7f]"),
    "a space": re.compile(r" "),
}


class Subject(NamedTuple):
    signal: str
    column: str | None = None


class Measures(NamedTuple):
    gauges: dict[Subject, Array]  # a number for each row, or NaN
    marks: dict[Subject, list[set[str]]]  # for each row, its labels, its category, or "" for a plain yes


def _both_ends(text: str) -> str:
    return text if len(text) <= _START + _END else f"{text[:_START]} {text[-_END:]}"


def _signs_of(text: str) -> set[str]:
    text = _both_ends(text)
    return {*_PUNCTUATION.intersection(text), *(sign for sign, has in _SIGNS.items() if has.search(text))}


def _features_of(cell: str) -> set[str]:
    return {pair.partition(":")[0] for pair in cell.split()}


def _is_missing(cell: str) -> set[str]:
    return set() if cell else {""}


# An input's signals follow from the roles of its slots. Each function measures one cell.
_GAUGES: dict[str, dict[str, Callable[[str], float]]] = {
    TEXT: {LENGTH: len},
    NUMBERS: {FIELD: lambda cell: float(cell or "nan")},
    FEATURES: {FEATURE_COUNT: lambda cell: len(_features_of(cell))},
}
_MARKS: dict[str, dict[str, Callable[[str], set[str]]]] = {
    TEXT: {CHARACTERS: _signs_of, WORDS: lambda text: set(_WORD.findall(_both_ends(text).lower()))},
    NUMBERS: {MISSING: _is_missing},
    DATES: {MISSING: _is_missing},  # New rows have new dates.
    CATEGORIES: {MISSING: _is_missing, FIELD: lambda cell: {cell} if cell else set()},
    FEATURES: {MISSING: _is_missing, FIELD: _features_of},
}


def input_measures(
    kind: InputKind, inputs: Inputs, without: Collection[str], tidy: Mapping[str, Callable[[str], str]]
) -> Measures:
    """Measure all signals but those in `without`. `tidy` has a function for the cells of some roles."""
    gauges, marks = measures = Measures({}, {})
    for role, name, cells in kind.cells_by_column(inputs):
        column, cells = None if role == TEXT else name or role, list(map(tidy.get(role, str), cells))
        for signal, gauge in _GAUGES.get(role, {}).items():
            if signal not in without:
                gauges[Subject(signal, column)] = np.array(list(map(gauge, cells)), float)
        for signal, mark in _MARKS.get(role, {}).items():
            if signal not in without:
                marks[Subject(signal, column)] = list(map(mark, cells))
    if IMAGE in dict(kind.slots) and BRIGHTNESS not in without:
        pixels = pixels_of(inputs, (1, 32, 32)).reshape(len(inputs), -1)
        gauges |= {Subject(BRIGHTNESS): pixels.mean(axis=1), Subject(CONTRAST): pixels.std(axis=1)}
    return measures


def as_the_model_reads(model: Classifier, inputs: Inputs) -> Measures:
    """Single words come and go in traffic. The model's vocabulary tells more."""
    tidy = {TEXT: str.strip, CATEGORIES: model.categories.as_understood if model.categories else str}
    return input_measures(model.kind, model.cleaned(inputs), (WORDS, FEATURE_COUNT), tidy)


def predictions_of(model: Classifier, inputs: Inputs) -> Predictions:
    parts = inputs.in_parts(model.kind.rows_at_once)
    return Predictions.join(list(map(model.predictions_with_vectors, parts)))


def vectors_of(model: Classifier, inputs: Inputs) -> Array:
    return np.concatenate(list(map(model.vectors_of, inputs.in_parts(model.kind.rows_at_once))))


def model_measures(
    model: Classifier, inputs: Inputs, predictions: Predictions, centres: Array | None
) -> Measures:
    """Measure the inputs, and what the model makes of them."""
    scope = model.description.scope
    other = model.labels.index(scope.other_label) if scope and scope.other_label else None
    gauges, marks = measures = as_the_model_reads(model, inputs)
    marks[Subject(LABELS)] = list(map(set, model.target.label_lists(predictions, model.labels)))
    gauges[Subject(CONFIDENCE)] = leads_of(model.target, predictions, other)
    if predictions.is_out_of_scope is not None:
        marks[Subject(OUT_OF_SCOPE)] = [{""} if each else set() for each in predictions.is_out_of_scope]
    if predictions.vectors is not None and centres is not None:
        cosines = np.concatenate(list(Neighbours(centres).cosines(predictions.vectors)))
        gauges[Subject(EMBEDDINGS)] = cosines.max(axis=1)
        # Among varied rows, a new topic is no further out than they are. But it crowds around a few centres.
        marks[Subject(EMBEDDINGS)] = [{str(centre)} for centre in cosines.argmax(axis=1).tolist()]
    if Subject(LENGTH) in gauges and model.vocabulary is not None:
        texts = model.kind.texts(model.cleaned(inputs))
        gauges[Subject(UNKNOWN_WORDS)] = unknown_shares(model.vocabulary, texts)
    return measures


def commonest_unknown_words(model: Classifier, inputs: Inputs, most: int) -> list[str]:
    assert model.vocabulary is not None
    texts = model.kind.texts(model.cleaned(inputs)).strings()
    counts = Counter(word for text in texts for word in sorted(set(_WHOLE_WORD.findall(text.lower()))))
    words = [word for word, rows in counts.most_common() if rows > 1]
    with plain_code():
        is_unknown = KeyTable(model.vocabulary.keys).find(word_keys(words, model.vocabulary.tokenizer)) < 0
    return [word for word, is_new in zip(words, is_unknown, strict=True) if is_new][:most]


def unknown_shares(vocabulary: Vocabulary, texts: Inputs) -> Array:
    with plain_code(not repays_compiling(len(texts.content))):
        words = without_pairs(bags_of(texts, tokenizer=vocabulary.tokenizer))
        unknown = np.diff(offsets_of(KeyTable(vocabulary.keys).find(words.keys) < 0)[words.offsets])
    return np.asarray(unknown / np.diff(words.offsets).clip(1))


def shared_words(vocabulary: Vocabulary, texts: Inputs) -> Vocabulary:
    """Keep only the words that more than one text has."""
    with plain_code(not repays_compiling(len(texts.content))):
        words = without_pairs(bags_of(texts, tokenizer=vocabulary.tokenizer))
    keys, counts = np.unique(words.keys, return_counts=True)
    return vocabulary._replace(keys=np.intersect1d(vocabulary.keys, keys[counts > 1]))
