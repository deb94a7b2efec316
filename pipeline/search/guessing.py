"""Guessing the labels of the pile, from an encoder's vectors.

A logistic regression on the labelled rows and the labels' names makes a first guess. That is then spread over
each row's nearest neighbours. The constants were chosen on the training rows of Banking77, CLINC150 and
GoEmotions, as they are and skewed.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array
from threadpoolctl import threadpool_limits

from chunkwise.pipeline.cluster.executor import run_each
from chunkwise.pipeline.core.arrays import Array, log_softmax
from chunkwise.pipeline.data.rows.split import PILE, TRAIN, VALIDATION, has_origin, mix
from chunkwise.pipeline.data.rows.views import Guesses, RowView, with_guesses
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.kinds.encoder import unit_length
from chunkwise.pipeline.predict.heads import centred
from chunkwise.pipeline.search.fitting import Fitter
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.store.outputs import output_key

_KIND, _FILE = "features", "guesses.safetensors"
_NEIGHBOURS, _NEAR_SHARPNESS, _NEIGHBOURS_SHARE, _SPREADINGS = 10, 10, 0.65, 5
_PENALTY, _STEPS, _MOST_LABELLED_ROWS = 0.02, 40, 20_000
_CENTRE_SHARPNESS = 20
_SHARE_ERROR = 0.7  # in the logarithm of a label's guessed share, as a multiple of the mean doubt
_WEIGHT = 0.2  # of a sure guess, beside a labelled row
_ROWS_AT_ONCE = 1024


def guessed(
    view: RowView, embeddings: tuple[Embeddings, ...], fitter: Fitter, rehearses: bool = False
) -> RowView:
    """Return the view with the pile among its training rows. No held-out label has a part in that.

    If it `rehearses`, a tenth of the pile validates, under its first guesses. A model agrees with those
    about as often as with the truth, which is enough to keep its probabilities modest.
    """

    def write_graph(folder: str) -> None:
        run_each(fitter.executor, "find-neighbours", _write_graph, [(view, embeddings, folder)])

    def write_guesses(folder: str) -> None:
        graph = fitter.store.make(
            _KIND, output_key("graph", view.folder, view.withheld, embeddings), object, write_graph
        )
        task = (view, embeddings, graph.url(_FILE), rehearses, folder)
        run_each(fitter.executor, "guess-labels", _write_guesses, [task])

    key = output_key("guesses", view, embeddings, rehearses)
    output = fitter.store.make(_KIND, output_key(key, view.folder), object, write_guesses)
    return with_guesses(view, Guesses(output.url(_FILE), key))


def _vectors(embeddings: tuple[Embeddings, ...], pile: Array, numbers: Array) -> Array:
    parts = [centred(each.of(numbers), each.of(pile).mean(axis=0, dtype=np.float32)) for each in embeddings]
    return unit_length(np.hstack(parts))


def _pile_of(view: RowView) -> Array:
    return np.flatnonzero(has_origin(view.index(), PILE))


def _write_graph(view: RowView, embeddings: tuple[Embeddings, ...], folder: str) -> None:
    pile = _pile_of(view)
    vectors, count = _vectors(embeddings, pile, pile), min(_NEIGHBOURS, len(pile) - 1)
    nearest, cosines = [], []
    with threadpool_limits(1):  # The number of threads would change the rounding.
        for start in range(0, len(pile), _ROWS_AT_ONCE):
            likeness = vectors[start : start + _ROWS_AT_ONCE] @ vectors.T
            np.fill_diagonal(likeness[:, start:], -2)
            nearest.append(np.argpartition(likeness, -count, axis=1)[:, -count:].copy())
            cosines.append(np.take_along_axis(likeness, nearest[-1], axis=1))
    save_arrays(f"{folder}/{_FILE}", {"nearest": np.vstack(nearest), "cosines": np.vstack(cosines)})


def _write_guesses(
    view: RowView, embeddings: tuple[Embeddings, ...], graph_url: str, rehearses: bool, folder: str
) -> None:
    index, pile, labels = view.index(), _pile_of(view), view.learned_labels
    known = np.flatnonzero(index["sides"] == TRAIN)
    known = known[np.lexsort((index["labels"][known], mix(index["keys"][known], 0)))][:_MOST_LABELLED_ROWS]
    vectors, graph = _vectors(embeddings, pile, pile), _graph(graph_url)
    scarcity = min(labels / len(known), 1)  # It is 1 with the names alone, and near 0 with many rows.
    with threadpool_limits(1):
        weights = _regression(_vectors(embeddings, pile, known), index["labels"][known], labels)
        first = (1 + scarcity) * vectors @ weights
        # A name is a poor picture of its label. The centre of the rows that it attracts is a better one.
        centres = unit_length(_spread(first, graph).T @ vectors)
        second = (1 - scarcity / 2) * first + scarcity / 2 * _CENTRE_SHARPNESS * vectors @ centres.T
        chances = _spread(second, graph)
    validates = rehearses & (np.arange(len(pile)) % 10 == 0)
    guesses = {
        "numbers": pile,
        "labels": np.where(validates, first.argmax(axis=1), chances.argmax(axis=1)),
        "weights": _WEIGHT * np.where(validates, 1, chances.max(axis=1)),
        "sides": np.where(validates, VALIDATION, TRAIN),
    }
    save_arrays(f"{folder}/{_FILE}", guesses)


def _graph(url: str) -> csr_array:
    """Return the matrix that gives each row the weighted mean of its neighbours."""
    stored = map_arrays(url)
    rows, count = stored["nearest"].shape
    closeness = np.exp(_NEAR_SHARPNESS * (stored["cosines"] - 1)).ravel()
    links = csr_array((closeness, stored["nearest"].ravel(), np.arange(rows + 1) * count), (rows, rows))
    links = links + links.T
    return csr_array(diags_array(1 / links.sum(axis=1)) @ links)


def _regression(vectors: Array, labels: Array, count: int) -> Array:
    from scipy.optimize import minimize  # It is slow to import, and most runs do not need it.

    at_label = np.arange(len(labels)), labels

    def loss_and_slopes(values: Array) -> tuple[float, Array]:
        logs = log_softmax(vectors @ values.reshape(-1, count).astype(np.float32))
        errors = np.exp(logs)
        errors[at_label] -= 1
        loss = _PENALTY / 2 * (values @ values) - logs[at_label].sum(dtype=np.float64)
        return float(loss), (vectors.T @ errors).ravel() + _PENALTY * values

    start = np.zeros(vectors.shape[1] * count)
    found = minimize(loss_and_slopes, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    return np.asarray(found.x.reshape(-1, count), np.float32)


def _spread(logits: Array, graph: csr_array) -> Array:
    chances = own = _evened(np.exp(log_softmax(logits)).clip(1e-20))
    for _ in range(_SPREADINGS):
        chances = (1 - _NEIGHBOURS_SHARE) * own + _NEIGHBOURS_SHARE * (graph @ chances)
    return chances


def _evened(chances: Array) -> Array:
    """Even out the labels' shares, as far as mistakes can explain their differences.

    A first guess favours some labels, and to undo that gains points. But real queues differ in size, and to
    make those equal would lose far more.
    """
    shares = chances.mean(axis=0)
    from_mistakes = (_SHARE_ERROR * (1 - chances.max(axis=1).mean())) ** 2
    wanted = shares ** max(1 - from_mistakes / max(np.log(shares).var(), 1e-9), 0)
    factors = np.ones_like(shares)
    for _ in range(20):  # Sinkhorn's scaling
        factors = wanted / ((1 / (chances @ factors)) @ chances)
        factors /= factors.max()
    scaled = chances * factors
    return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))
