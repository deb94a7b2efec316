"""Texts in memory as a sparse matrix of words and word pairs, weighed as `chunkwise train` weighs them."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.features.vocabulary import count_by_label, row_counts, without_repeats, worth_keeping
from chunkwise.pipeline.features.word_scales import scales_of
from chunkwise.pipeline.kinds.bags import KeyTable, bags_of
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.word_features import Lexicon, SparseRows, weigh

_MOST_WEIGHTS = 20_000_000  # one for each feature and label


class TextColumns(NamedTuple):
    keys: Array
    scales: Array

    @classmethod
    def fitted(cls, texts: Inputs, labels: Array, classes: int, is_counted: Array) -> Self:
        """The scales depend on the labels, so the validation rows must not be counted."""
        counted = np.flatnonzero(is_counted)
        bags = bags_of(texts.take(counted))
        vocabulary = worth_keeping(*row_counts(bags), _MOST_WEIGHTS // classes)
        vocabulary, has_repeats = without_repeats(vocabulary, classes)
        keys = vocabulary[0]
        counts = np.zeros((classes, len(keys)), np.int32)
        count_by_label(bags, KeyTable(keys), labels[counted], counts)
        return cls(keys, scales_of(vocabulary, counts, len(counted), has_repeats))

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
