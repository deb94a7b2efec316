"""What is measured of each row, in the same way for a model's test rows and for its traffic."""

import re
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.fast_paths import plain_code, repays_compiling
from chunkwise.pipeline.kinds.bags import KeyTable, bags_of, without_pairs
from chunkwise.pipeline.kinds.batches import TEXT
from chunkwise.pipeline.kinds.encoder import unit_length
from chunkwise.pipeline.kinds.image import pixels_of
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import CATEGORIES, FEATURES, NUMBERS
from chunkwise.pipeline.kinds.tokens import Vocabulary, word_keys
from chunkwise.pipeline.monitor.profiles import both_ends, signs_of
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.scope import Neighbours, in_eight_bits, leads_of
from chunkwise.pipeline.targets.predictions import Predictions

LABELS, CONFIDENCE, OUT_OF_SCOPE = "labels", "confidence", "out_of_scope"
UNKNOWN_WORDS, EMBEDDINGS, LENGTH = "unknown_words", "embeddings", "length"
CHARACTERS = "characters"
BRIGHTNESS, CONTRAST, FIELD, MISSING = "brightness", "contrast", "field", "missing"

_MOST_CENTRES = 256
_WORD = re.compile(r"\b[^\W\d_]{3,40}\b(?!['\u2019]t)")  # The tokenizer has no `don` in `don't`.


class Subject(NamedTuple):
    signal: str
    column: str | None = None


class Measures(NamedTuple):
    gauges: dict[Subject, Array]  # a number for each row, or NaN
    marks: dict[Subject, list[set[str]]]  # for each row, its labels, its category, or "" for a plain yes


def predictions_of(model: Classifier, inputs: Inputs) -> Predictions:
    return Predictions.join(list(map(model.predictions, inputs.in_parts(model.kind.rows_at_once))))


def measures_of(
    model: Classifier, inputs: Inputs, predictions: Predictions, centres: Array | None
) -> Measures:
    kind, scope = model.kind, model.description.scope
    other = model.labels.index(scope.other_label) if scope and scope.other_label else None
    gauges, marks = measures = field_measures(model, inputs)
    marks[Subject(LABELS)] = list(map(set, model.target.label_lists(predictions, model.labels)))
    gauges[Subject(CONFIDENCE)] = leads_of(model.target, predictions, other)
    if predictions.is_out_of_scope is not None:
        marks[Subject(OUT_OF_SCOPE)] = _yes_or_no(predictions.is_out_of_scope.tolist())
    if predictions.vectors is not None and centres is not None:
        cosines = np.concatenate(list(Neighbours(centres).cosines(predictions.vectors)))
        gauges[Subject(EMBEDDINGS)] = cosines.max(axis=1)
        # Among varied rows, a new topic is no further out than they are. But it crowds around a few centres.
        marks[Subject(EMBEDDINGS)] = [{str(centre)} for centre in cosines.argmax(axis=1).tolist()]
    if kind.has_text:
        texts = kind.texts(model.cleaned(inputs))
        strings = list(map(str.strip, texts.strings()))
        gauges[Subject(LENGTH)] = np.array(list(map(len, strings)), float)
        marks[Subject(CHARACTERS)] = [signs_of(both_ends(text)) for text in strings]
        if model.vocabulary is not None:
            gauges[Subject(UNKNOWN_WORDS)] = unknown_shares(model.vocabulary, texts)
    if model.columns.image:
        pixels = pixels_of(inputs, (1, 32, 32)).reshape(len(inputs), -1)
        gauges |= {Subject(BRIGHTNESS): pixels.mean(axis=1), Subject(CONTRAST): pixels.std(axis=1)}
    return measures


def field_measures(model: Classifier, inputs: Inputs) -> Measures:
    gauges, marks = measures = Measures({}, {})
    for role, name, cells in [] if model.kind.is_plain_text else model.kind.cells_by_column(inputs):
        if role == TEXT:
            continue
        if role == CATEGORIES and model.categories:
            cells = list(map(model.categories.as_understood, cells))
        name = name or role
        marks[Subject(MISSING, name)] = _yes_or_no([not cell for cell in cells])
        if role == NUMBERS:
            gauges[Subject(FIELD, name)] = np.array([cell or "nan" for cell in cells], float)
        elif role == CATEGORIES:
            marks[Subject(FIELD, name)] = [{cell} if cell else set() for cell in cells]
        elif role == FEATURES:
            marks[Subject(FIELD, name)] = [
                {pair.partition(":")[0] for pair in each.split()} for each in cells
            ]
    return measures


def centres_of(vectors: Array) -> Array:
    """Sum many rows up in a few vectors of 8 bits. The rows come shuffled, so the first are the start."""
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # A cluster that ends up empty does no harm.
        found = kmeans2(vectors, vectors[:_MOST_CENTRES], iter=4, minit="matrix")[0]
    return in_eight_bits(unit_length(found))


def commonest_unknown_words(model: Classifier, inputs: Inputs, most: int) -> list[str]:
    assert model.vocabulary is not None
    texts = model.kind.texts(model.cleaned(inputs)).strings()
    counts = Counter(word for text in texts for word in sorted(set(_WORD.findall(text.lower()))))
    words = [word for word, rows in counts.most_common() if rows > 1]
    with plain_code():
        is_unknown = KeyTable(model.vocabulary.keys).find(word_keys(words, model.vocabulary.tokenizer)) < 0
    return [word for word, is_new in zip(words, is_unknown, strict=True) if is_new][:most]


def _yes_or_no(answers: list[bool]) -> list[set[str]]:
    return [{""} if answer else set() for answer in answers]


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
