import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, get_task_stream
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.estimator_checks import check_estimator
from support.data import tagged, tickets
from support.processes import Program

from chunkwise.pipeline import ChunkwiseClassifier

DIGITS, LABELS = datasets.load_digits(return_X_y=True)
SORTED = np.argsort(LABELS, kind="stable")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param(
            {"estimator": SGDClassifier(), "epochs": 10, "average_every": 100}, marks=pytest.mark.soak
        ),
    ],
)
def test_it_passes_scikit_learns_checks(settings):
    results = check_estimator(ChunkwiseClassifier(**settings), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_a_search_over_a_pipeline():
    texts, labels = zip(*tickets(600), strict=True)
    pipeline = make_pipeline(TfidfVectorizer(), ChunkwiseClassifier(epochs=3))
    search = GridSearchCV(pipeline, {"chunkwiseclassifier__l1": [1e6, 0.1]}, cv=2).fit(texts, labels)
    assert (search.best_index_, search.best_score_ > 0.9) == (1, True)
    assert search.predict(["parcel lost"]).tolist() == ["delivery"]


@pytest.mark.parametrize("settings", [{}, {"batch_size": "all"}])
def test_unscaled_real_data_is_learned_as_well_as_by_scikit_learn(settings):
    inputs, labels = datasets.load_breast_cancer(return_X_y=True)
    ours, theirs = (
        cross_val_score(model, inputs, labels, cv=3).mean()
        for model in (ChunkwiseClassifier(**settings), LogisticRegression(solver="newton-cholesky"))
    )
    assert ours >= theirs


def test_one_chunk_of_a_wrapped_sgd_is_that_sgd_on_the_same_rows():
    sgd = SGDClassifier("log_loss", learning_rate="constant", eta0=1e-6, penalty=None)
    ours = ChunkwiseClassifier(sgd, chunks=1, epochs=2).fit(DIGITS / 16, LABELS)
    theirs = sgd.set_params(max_iter=2, tol=None).fit(DIGITS / 16, LABELS)
    np.testing.assert_allclose(
        ours.coef_, theirs.coef_, atol=2e-5
    )  # steps this small hardly mind their order
    assert (abs(theirs.coef_).max() > 1e-3, ours.estimator_.t_) == (True, theirs.t_)
    assert not hasattr(ChunkwiseClassifier(SGDClassifier()), "predict_proba")


@pytest.mark.soak
def test_a_cluster_gives_the_same_model_however_the_array_is_cut(scheduler):
    inputs, labels = DIGITS[SORTED] / 16, LABELS[SORTED]
    sparse = scipy.sparse.csr_array(inputs)
    own, wrapped = {"epochs": 2, "chunks": 3, "max_delay": 1}, {"estimator": SGDClassifier(), "epochs": 3}
    cases = [
        (own, inputs, da.from_array(inputs, (400, 32))),
        (own, sparse, sparse),
        (wrapped, inputs, da.from_array(inputs, 900)),
    ]
    expected = [ChunkwiseClassifier(**settings).fit(plain, labels) for settings, plain, _ in cases]
    with Client(scheduler) as client, get_task_stream(client) as tasks:
        for (settings, _, spread), alone in zip(cases, expected, strict=True):
            model = ChunkwiseClassifier(**settings).fit(spread, da.from_array(labels))
            np.testing.assert_array_equal(model.coef_, alone.coef_)
            assert model.score(inputs, labels) > 0.88
        lazy = model.decision_function(cases[0][2])
        np.testing.assert_allclose(lazy.compute(), model.decision_function(inputs))
        assert model.predict(cases[0][2]).compute().tolist() == model.predict(inputs).tolist()
    assert any(str(task["key"]).startswith("local-step") for task in tasks.data)


def test_raw_texts():
    texts, labels = map(list, zip(*tickets(1200), strict=True))
    model = ChunkwiseClassifier(epochs=3).fit(texts, labels)
    for given in (np.array(texts), pd.Series(texts), pd.DataFrame({"text": texts}), tuple(texts)):
        np.testing.assert_array_equal(ChunkwiseClassifier(epochs=3).fit(given, labels).coef_, model.coef_)
    assert pickle.loads(pickle.dumps(model)).predict(["parcel lost", None])[0] == "delivery"
    assert model.predict_proba([]).shape == (0, 4)
    assert cross_val_score(ChunkwiseClassifier(), texts[:300], labels[:300], cv=2).min() > 0.9
    texts, tags = zip(*tagged(300), strict=True)
    table = MultiLabelBinarizer().fit_transform(tags)
    assert ChunkwiseClassifier().fit(texts, table).score(texts, table) > 0.9
    for bad in ("one text", DIGITS):
        with pytest.raises(ValueError, match="text"):
            model.predict(bad)


@pytest.mark.parametrize("estimator", [None, SGDClassifier("log_loss", learning_rate="constant", eta0=0.01)])
def test_weights_decide_between_conflicting_rows(estimator):
    texts, labels = ["the same words", "the same words", "others"] * 400, ["a", "b", "c"] * 400
    for weights, winner in (([0.9, 0.1, 1], "a"), ([0.1, 0.9, 1], "b"), ([0, 1, 1], "b")):
        model = ChunkwiseClassifier(estimator, epochs=5).fit(texts, labels, sample_weight=weights * 400)
        assert model.predict(texts[:1]).tolist() == [winner]
    assert model.classes_.tolist() == ["b", "c"]
    with pytest.raises(ValueError, match="negative"):
        model.fit(texts, labels, sample_weight=[-1, 1, 1] * 400)


def test_it_needs_neither_prefect_nor_mlflow():
    code = (
        "import sys; from chunkwise.pipeline import ChunkwiseClassifier as C; C().fit([[0], [1]], [0, 1]);"
        "print({'prefect', 'mlflow', 'distributed'} & set(sys.modules))"
    )
    assert Program("python", "-c", code).finish().stdout == "set()\n"


def test_a_bad_parameter_is_named_as_a_parameter():
    with pytest.raises(ValueError, match=r"^max_delay must be at most 8"):
        ChunkwiseClassifier(max_delay=9).fit(DIGITS, LABELS)


def test_the_manuals_example(pytestconfig):
    manual, names = (pytestconfig.rootpath / "docs/tables.md").read_text(), {}
    exec(manual.partition("```python")[2].partition("```")[0], names)
    assert names["search"].best_score_ > 0.9
    assert names["averaged"].score(names["X"] / 16, names["y"]) > 0.9
