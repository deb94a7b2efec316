"""Texts in memory as a sparse matrix of words and word pairs, weighed as `chunkwise train` weighs them."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from chunkwise.pipeline.arrays import Array, as_table
from chunkwise.pipeline.features.key_counts import count_keys
from chunkwise.pipeline.features.vocabulary import worth_keeping
from chunkwise.pipeline.features.words import count_by_label, scales_of
from chunkwise.pipeline.inputs.bags import bags_of
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.inputs.word_features import Lexicon, SparseRows, weigh

_MOST_WEIGHTS = 20_000_000  # one for each feature and label


class TextColumns(NamedTuple):
    keys: Array
    scales: Array

    @classmethod
    def fitted(cls, texts: Inputs, labels: Array, classes: int, is_counted: Array) -> Self:
        """The scales depend on the labels, so the validation rows must not be counted."""
        texts, labels = texts.take(np.flatnonzero(is_counted)), labels[is_counted]
        keys, row_counts = worth_keeping(*count_keys(bags_of(texts).keys), _MOST_WEIGHTS // classes)
        found, counts = _look_up(keys, texts), np.zeros((len(keys), classes), np.int32)
        for own in as_table(labels).T:
            count_by_label(found.offsets, found.columns, np.ascontiguousarray(own, np.int32), counts)
        return cls(keys, scales_of(keys, row_counts, counts, len(texts)))

    def matrix(self, texts: Inputs) -> scipy.sparse.csr_array:
        """Its last column is a constant."""
        weigh(*(found := _look_up(self.keys, texts)), self.scales)
        # scikit-learn's SGD takes only indices of 32 bits.
        offsets = found.offsets.astype(np.int32) if found.offsets[-1] < 2**31 else found.offsets
        return scipy.sparse.csr_array(
            (found.values, found.columns, offsets), (len(texts), len(self.keys) + 1)
        )


def _look_up(keys: Array, texts: Inputs) -> SparseRows:
    none = np.empty(0, np.float32)
    vectors = {
        "word_keys": keys[:0],
        "word_weights": none,
        "word_vectors": none.reshape(0, 0),
        "word_centre": none,
    }
    return Lexicon({"feature_keys": keys, "char_ngrams": np.zeros(1, np.int32), **vectors}).look_up(texts)
