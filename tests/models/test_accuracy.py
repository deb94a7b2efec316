"""Kinds of data that need other scales or steps than ordinary texts and click logs do."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import datasets
from support.data import write_csv
from support.runs import candidate_of, new_run

from chunkwise.pipeline import ChunkwiseClassifier, load_model
from chunkwise.pipeline.features.vocabulary import without_repeats
from chunkwise.pipeline.kinds.bags import bags_of, is_pair
from chunkwise.pipeline.kinds.packed import Inputs

WINE, KINDS = datasets.load_wine(return_X_y=True)
WINE = np.column_stack([WINE, np.full(len(WINE), 7.0), np.arange(len(WINE)) % 5 == 0])


def trained(source, **settings):
    """Return the stored model, and its configuration."""
    model = load_model(candidate_of(new_run(source, **settings)).folder)
    return model, model.description.configuration


@pytest.mark.parametrize("l1", [None, 1.0])
def test_measurements_far_from_zero_are_learned_from_libsvm(tmp_path, l1):
    datasets.dump_svmlight_file(WINE[::2], KINDS[::2], source := str(tmp_path / "wine.libsvm"))
    model, _ = trained(source, l1=l1)
    rows = [" ".join(f"{at}:{value}" for at, value in enumerate(row) if value) for row in WINE[1::2]]
    assert np.mean(np.array(model.predict(rows), int) == KINDS[1::2]) > 0.93
    left_out, zero, unknown = model.predict_proba(["0:13", "0:13 12:0", "0:13 900:5"])
    assert left_out.tolist() == zero.tolist() == unknown.tolist()


def test_the_estimator_learns_the_same_measurements_from_a_sparse_matrix():
    matrix = scipy.sparse.csr_array(WINE)
    assert ChunkwiseClassifier().fit(matrix[::2], KINDS[::2]).score(matrix[1::2], KINDS[1::2]) > 0.95


def test_a_text_of_noise_does_not_drown_the_columns_beside_it(tmp_path):
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in row) for row in (2000 ** random.random((5000, 20))).astype(int)]
    ages, plans = random.normal(size=5000).round(3), random.integers(20, size=5000)
    logits = ages + random.normal(size=20)[plans]
    labels = (logits + random.logistic(size=5000) > 0).astype(int)
    rows = [
        dict(zip(("text", "age", "plan"), map(str, row), strict=True))
        for row in zip(texts, ages, plans, strict=True)
    ]
    source = write_csv(
        tmp_path / "table.csv",
        [(*row.values(), label) for row, label in zip(rows[:2000], labels, strict=False)],
        ("text", "age", "plan", "label"),
    )
    model, configuration = trained(source, numeric_columns="age", categorical_columns="plan")
    loss = -np.log(model.predict_proba(rows[2000:])[np.arange(3000), labels[2000:]]).mean()
    true_loss = (np.logaddexp(0, logits) - labels * logits)[2000:].mean()
    assert loss < 1.04 * true_loss
    assert configuration["field_value"] > 1


def vocabulary_of(times, words=3000):
    """Count the keys of 3,000 passages, each of which is in about this many rows."""
    random = np.random.default_rng(0)
    passages = [
        " ".join(f"w{word}" for word in row) for row in (words ** random.random((3000, 60))).astype(int)
    ]
    bags = bags_of(Inputs.of(passages))
    rows = np.repeat(random.poisson(times - 1, 3000) + 1, np.diff(bags.offsets))
    counts = np.bincount(bags.numbers, rows).astype(int)
    order = np.argsort(-counts, kind="stable")
    return bags.distinct[order], counts[order]


def test_the_pairs_of_single_passages_are_dropped_where_passages_repeat():
    keys, _ = repeated = vocabulary_of(times=9, words=30_000)
    (kept, _), has_repeats = without_repeats(repeated, 2)
    assert has_repeats
    assert np.count_nonzero(is_pair(kept)) < np.count_nonzero(is_pair(keys)) / 3
    assert kept[~is_pair(kept)].tolist() == keys[~is_pair(keys)].tolist()
    assert without_repeats(repeated, 20) == (repeated, False)


@pytest.mark.parametrize(("times", "words"), [(1, 30_000), (9, 100)])
def test_ordinary_text_and_a_small_vocabulary_keep_their_pairs(times, words):
    vocabulary = vocabulary_of(times, words)
    assert without_repeats(vocabulary, 2) == (vocabulary, False)
