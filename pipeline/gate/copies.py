"""Floods of copies of one row, which would drown all other rows in a score. A few copies are left alone,
because real traffic has them, and so do published test sets."""

import re
import zlib

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import UNSPACED
from chunkwise.pipeline.monitor.samples import Sample, sample_of
from chunkwise.pipeline.targets.label_arrays import codes_of, names_of

_FEWEST_COPIES = 8
_EQUAL_SHARE = 0.01  # of the rows, from which equal inputs are a flood
_LIKENESS_AND_SHARE = ((0.7, 0.04), (0.9, 0.01))  # The less alike the texts, the more it takes.
_PURITY = 0.9  # Texts that are alike but differ in their labels only share a template.
_COLUMNS, _CHARACTERS = 1024, 400
# A word with a digit is a counter, a time or an id. Scripts without spaces give one word a character.
_WORD = re.compile(rf"[{UNSPACED}]|\b[^\W\d]+\b")


def without_copies(rows: Rows, numbers: Array) -> Array:
    """Return these row numbers, with one row left of each flood."""
    index, kind = rows.index(), rows.kind
    if not kind.may_be_log or (kind.has_text and "events" not in index):
        keys = index["keys"][numbers]
        order = np.lexsort((codes_of(index["labels"][numbers]), keys))
        _, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        is_kept = np.repeat(counts < max(_FEWEST_COPIES, _EQUAL_SHARE * len(numbers)), counts)
        is_kept[firsts] = True
        numbers = np.sort(numbers[order[is_kept]])
    if not (kind.has_text and len(numbers)):
        return numbers
    sample = sample_of(rows, numbers)
    if not (floods := _floods(word_bags(kind, sample.inputs), sample.labels)):
        return numbers
    labels = np.array(
        [min(own, default="") for own in names_of(index["labels"][numbers], rows.labels)], object
    )
    found, done = [], 0
    for batch in (batch for part in rows.inputs_of(numbers) for batch in part.in_parts(4096)):
        found.append(_flood_of(word_bags(kind, batch), labels[done : (done := done + len(batch))], floods))
    return numbers[~_is_further_copy(np.concatenate(found), index["keys"][numbers])]


def near_copies(kind: InputKind, sample: Sample) -> Array:
    """Tell for each row whether it belongs to a flood and is not the one that stands for it."""
    if not (kind.has_text and len(sample)):
        return np.zeros(len(sample), bool)
    bags = word_bags(kind, sample.inputs)
    return _is_further_copy(_flood_of(bags, sample.labels, _floods(bags, sample.labels)), sample.numbers)


_Flood = tuple[Array, float, str]  # its typical bag, how alike its rows are to that at least, and their label


def word_bags(kind: InputKind, inputs: Inputs) -> Array:
    """Return each text's set of hashed words as a unit vector."""
    bags = np.zeros((len(inputs), _COLUMNS), np.float32)
    for bag, text in zip(bags, kind.texts(inputs).strings(), strict=True):
        # Both ends count, because mails begin alike.
        short = text if len(text) <= 2 * _CHARACTERS else f"{text[:_CHARACTERS]} {text[-_CHARACTERS:]}"
        words = map(str.encode, _WORD.findall(short.lower()))
        bag[np.fromiter(map(zlib.crc32, words), np.uint32) % _COLUMNS] = 1
    return np.asarray(bags / np.sqrt(bags.sum(axis=1, keepdims=True).clip(1)))


def _floods(bags: Array, labels: Array) -> list[_Flood]:
    likeness, is_free, floods = bags @ bags.T, np.ones(len(bags), bool), []
    for least, share in _LIKENESS_AND_SHARE:
        is_near, fewest = likeness >= least, max(_FEWEST_COPIES, share * len(bags))
        sizes = is_near.sum(axis=1)
        for row in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= fewest)]:
            members = is_near[row] & is_free & (labels == labels[row])
            if members.sum() >= max(fewest, _PURITY * sizes[row]):
                core = ((bags[members] > 0).mean(axis=0) >= 0.5).astype(np.float32)
                floods.append((core / max(core.sum(), 1) ** 0.5, least, labels[row]))
                is_free &= ~members
    return floods


def _flood_of(bags: Array, labels: Array, floods: list[_Flood]) -> Array:
    """Return the number of each row's flood, or -1."""
    found = np.full(len(bags), -1)
    for number, (core, least, label) in reversed(list(enumerate(floods))):
        found[(bags @ core >= least) & (labels == label)] = number
    return found


def _is_further_copy(floods: Array, ranks: Array) -> Array:
    order = np.argsort(ranks, kind="stable")
    is_further = floods >= 0
    is_further[order[np.unique(floods[order], return_index=True)[1]]] = False
    return np.asarray(is_further)
