"""The plain code, which a light install runs, gives the same bits as the kernels that trained the model."""

import random

import numpy as np
import pytest

from chunkwise.pipeline.core.fast_paths import plain_code
from chunkwise.pipeline.kinds.bags import KeyTable, bags_of, is_pair
from chunkwise.pipeline.kinds.field_features import FieldLexicon, hashed, numbers_of
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import TableInput
from chunkwise.pipeline.kinds.tokens import word_keys
from chunkwise.pipeline.kinds.word_features import Lexicon, weigh
from chunkwise.pipeline.predict.linear import sparse_logits

PIECES = [
    *"ntsdmrevlLMA019''’.,.,-!\\ \t\n\0éİß٣²東น้👍\u0301\u200d\u200b\ufe0f，Ｎ",
    "n't",
    "'ll",
    "'re",
    "x" * 40,
]
NUMBERS = ["", "0", "-3", "4194304.25", "1e-05", "-2.5e+30", "12345678", "0.1", "123456789012345678901234.5"]


def assert_same_both_ways(compute):
    compiled = compute()
    with plain_code():
        plain = compute()
    for ours, theirs in zip(plain, compiled, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def texts(count, seed):
    generator = random.Random(seed)
    usual = ["".join(generator.choices(PIECES, k=generator.randrange(30))) for _ in range(count)]
    anywhere = ["".join(map(chr, generator.sample(range(0x30000), 30))) for _ in range(count // 20)]
    return [*usual, *anywhere, "again " * 5000]


def with_logits(rows, columns, width):
    weights = np.random.default_rng(0).normal(size=(columns, width)).astype(np.float32)
    return *rows, sparse_logits(*rows, weights)


@pytest.mark.parametrize("grams", [None, 2, 5])
def test_bags_of_odd_texts(grams):
    own = texts(5000, grams)

    def entries(texts):
        bags = bags_of(Inputs.of(texts), grams)
        return bags.keys, bags.counts, bags.offsets

    assert_same_both_ways(lambda: (*entries(own), word_keys(own)))
    assert_same_both_ways(lambda: entries([]))


def test_of_equal_keys_the_first_is_found():
    keys = np.random.default_rng(0).integers(0, 300, 500).astype(np.uint64) << np.uint64(55)
    assert_same_both_ways(lambda: [KeyTable(each).find(keys) for each in (keys[:200], keys[:0])])


@pytest.mark.parametrize(("dimensions", "width"), [(0, 1), (1, 3), (50, 77)])
def test_a_texts_row_and_logits(dimensions, width):
    generator, keys = np.random.default_rng(1), np.unique(bags_of(Inputs.of(texts(300, 0))).keys)
    words = keys[~is_pair(keys)][: 2000 * bool(dimensions) : 2]
    arrays = {
        "feature_keys": generator.permutation(keys),
        "char_ngrams": np.zeros(1, np.int32),
        "word_keys": words,
        "word_weights": generator.random(len(words), np.float32),
        "word_vectors": generator.normal(size=(len(words), dimensions)).astype(np.float16),
        "word_centre": generator.random(dimensions, np.float32),
    }
    lexicon, scales = Lexicon(arrays), generator.random(len(keys), np.float32)

    def compute():
        weigh(*(rows := lexicon.look_up(Inputs.of(texts(600, 0)))), scales)
        return with_logits(rows, lexicon.columns, width)

    assert_same_both_ways(compute)


@pytest.mark.parametrize(("edges", "scales"), [(4, 0), (0, 3), (4, 3)])
@pytest.mark.parametrize(
    "fields",
    [
        TableInput(("a", "b"), ("c", "d"), "text"),
        TableInput(("a",)),
        TableInput((), ("c",)),
        TableInput(features="features"),
    ],
)
def test_a_tables_row_and_logits(fields, edges, scales):
    generator, numbers = random.Random(2), len(fields.numbers)

    def row():
        cells = {name: generator.choice([*NUMBERS, generator.gauss(0, 99)]) for name in "ab"}
        cells |= {name: "".join(generator.choices("xé1", k=generator.randrange(12))) for name in "cd"}
        pairs = [f"{generator.getrandbits(bits)}:{generator.choice(NUMBERS[1:7])}" for bits in (3, 9, 64)]
        features = " ".join(pairs[: generator.randrange(4)]).replace("e+30", "e+20")
        return cells | {"text": "a\ttext", "features": features}

    [rows] = fields.from_python([row() for _ in range(500)])
    arrays = {
        "field_places": np.arange(0, 256, 2, dtype=np.int32),
        "field_scales": np.linspace(0.1, 2, 128 * bool(fields.features), dtype=np.float32),
        "number_edges": np.tile(np.array([-3, 0.1, 50, np.inf], np.float32)[:edges], (numbers, 1)),
        "number_scales": np.array([[1, 0.5, 0.3], [0, 2, 0.01]])[:numbers, :scales],
    }
    lexicon = FieldLexicon(arrays, fields, 8)
    assert_same_both_ways(lambda: (numbers_of(rows, fields), *hashed(rows, fields, 8)))
    assert_same_both_ways(lambda: with_logits(lexicon.look_up(rows), lexicon.columns, 1))
