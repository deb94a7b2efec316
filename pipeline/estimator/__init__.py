"""The engine as a scikit-learn classifier."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import SGDClassifier
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, validate_data

from chunkwise.pipeline.cluster.current_client import is_dask_array, spread
from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.labels import MOST_LABELS
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.estimator.inputs import are_texts, checked_weights, in_order_of_content, texts_of
from chunkwise.pipeline.features.chunks import Chunk, default_chunks
from chunkwise.pipeline.features.featurizer import Features
from chunkwise.pipeline.features.matrices import deal_matrix, index_of, scale_blocks
from chunkwise.pipeline.features.text_matrix import TextColumns
from chunkwise.pipeline.features.words import SparseFeatures
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.models.averaging.model import Finished, run_job
from chunkwise.pipeline.models.averaging.protocol import Learner
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.linear.model import Linear, table_epochs
from chunkwise.pipeline.models.linear.wrapped_sgd import WrappedSGD
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.targets.known import target_of
from chunkwise.pipeline.targets.label_arrays import from_pairs
from chunkwise.pipeline.targets.predictions import Predictions
from chunkwise.pipeline.targets.several_labels import SeveralLabels
from chunkwise.pipeline.targets.target import Confidence, OneLabel, Target

FEWEST_ROWS_TO_VALIDATE = 1000  # With fewer, the validation tenth is too small to judge by.
_ACCEPTED = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class ChunkwiseClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression on raw texts, or on NumPy, SciPy sparse and Dask arrays, averaged over chunks.

    It trains on Dask's current client, or else in this process, with the same result. The parameters are
    the settings of `chunkwise train`. With an `SGDClassifier` as `estimator`, that is what each chunk trains,
    and its own parameters take the place of `batch_size`, `optimizer`, `learning_rate`, `l1` and `l2`.

    After fitting it has `classes_`, `coef_`, `intercept_`, `n_iter_` and, if one was given, `estimator_`.
    For several labels a row, `y` is a matrix of 0 and 1 with a column for each label. It then has
    `thresholds_` too, and `predict` returns such a matrix.

    Args:
        estimator: An `SGDClassifier` for each chunk to train, in place of the built-in learner.
        chunks: How many parts train side by side. By default it depends on the number of rows.
        epochs: The most passes over the rows. By default it depends on their number.
        average_every: How many minibatches a chunk trains on between two averagings.
        max_delay: By how many rounds a chunk's starting weights may be out of date.
        batch_size: The rows of a minibatch, or `"all"`.
        optimizer: One of `"adagrad"`, `"ftrl"`, `"adam"` and `"sgd"`.
        learning_rate: By default it is worked out from the rows.
        l1: The strength of the L1 penalty.
        l2: The strength of the L2 penalty.
        random_state: The seed.

    Examples:
        >>> from chunkwise.pipeline import ChunkwiseClassifier
        >>> texts = ["my parcel is late", "I forgot my password"] * 10
        >>> model = ChunkwiseClassifier().fit(texts, ["delivery", "login"] * 10)
        >>> model.predict(["a late parcel"]).tolist()
        ['delivery']
    """

    _words: TextColumns | None = None  # An estimator that the first release pickled has none of its own.

    def __init__(
        self,
        estimator: Any = None,
        *,
        chunks: int | None = None,
        epochs: int | None = None,
        average_every: int | None = None,
        max_delay: int = 0,
        batch_size: int | str = 1,
        optimizer: str = "adagrad",
        learning_rate: float | None = None,
        l1: float = 0.0,
        l2: float = 0.0,
        random_state: Any = 0,
    ) -> None:
        self.estimator, self.random_state = estimator, random_state
        self.chunks, self.epochs = chunks, epochs
        self.average_every, self.max_delay = average_every, max_delay
        self.batch_size, self.optimizer, self.learning_rate = batch_size, optimizer, learning_rate
        self.l1, self.l2 = l1, l2

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Train on these rows.

        Args:
            X: Texts, or a NumPy, SciPy sparse or Dask array. A Dask array stays on the workers.
            y: Each row's label, or a matrix of 0 and 1. All of it comes to this process. With a matrix and
                under 1,000 rows, each threshold is 0.5.
            sample_weight: Each row's weight. Whole numbers that add up to under 1,000 give exactly the
                result of repeating the rows.
        """
        self._words = None
        self.__dict__.pop("thresholds_", None)
        matrix, labels, weights = self._rows(X, _computed(y), sample_weight)
        model, settings = self._settings(len(labels))
        target = target_of(labels)
        validates = self.estimator is None and len(labels) >= FEWEST_ROWS_TO_VALIDATE
        index, classes = index_of(labels, weights, model.seed, validates), len(self.classes_)
        if isinstance(matrix, Inputs):
            self._words = TextColumns.fitted(matrix, labels, classes, index["sides"] == TRAIN)
            matrix = validate_data(self, self._words.matrix(matrix), **_ACCEPTED)
        executor, partitions = spread(matrix, _checked)
        count = settings.chunks or default_chunks(len(labels))
        chunks = deal_matrix(
            partitions, index, target, classes, count, model.seed, settings.class_weight, executor
        )
        del partitions
        rows = TrainingRows(Features(summary=""), "", chunks, dict, classes, target.loss, settings)
        if self.estimator is None:
            self._fit_own(model, target, rows, chunks, executor)
        else:
            learner = WrappedSGD(self.estimator, self.n_features_in_, classes)
            self.estimator_ = learner.fitted(self._train(model, learner, rows, executor).state())
            self.estimator_.classes_ = self.classes_
            self.coef_, self.intercept_ = self.estimator_.coef_, self.estimator_.intercept_
        return self

    def decision_function(self, X: Any) -> Any:  # noqa: N803
        """Return the logits of each row of `X`. For a Dask array the result is lazy."""
        check_is_fitted(self)
        return self._for_each_block(self._scores, X)

    def predict(self, X: Any) -> Any:  # noqa: N803
        """Return the label of each row of `X`. For a Dask array the result is lazy."""
        check_is_fitted(self)
        return self._for_each_block(self._answers, X)

    @available_if(lambda self: self.estimator is None or hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:  # noqa: N803
        """Return the probabilities of each row of `X`, in the order of `classes_`."""
        check_is_fitted(self)
        if self.estimator is not None:
            return self._for_each_block(self.estimator_.predict_proba, X)
        return self._for_each_block(lambda rows: np.exp(self._predictions(rows).logs), X)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if rules := state.pop("_rules", None):  # as the release 027ac55 pickled it
            state["_at_least_one"] = rules.at_least_one
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = self.estimator is None
        return tags

    def _rows(self, given: Any, y: Any, sample_weight: Any) -> tuple[Any, Array, Array | None]:
        """Return the matrix or the texts, the labels and the weights, without the rows of weight 0."""
        is_table = y is not None and self.estimator is None and is_multilabel(y)
        matrix, y = self._validated(given, y, is_table)
        weights = checked_weights(sample_weight, y.shape[0])
        counts = np.ones(y.shape[0]) if weights is None else weights
        rows = np.flatnonzero(counts)
        # Among few rows, each step of SGD shows. So neither their order nor the way to weigh one may matter.
        is_small = counts.sum() < FEWEST_ROWS_TO_VALIDATE and (counts % 1 == 0).all()
        if is_small:
            rows, weights = np.repeat(rows, counts[rows].astype(int)), None
        if is_small or len(rows) < len(counts):
            matrix, y = _taken(matrix, rows), _taken(y, rows)
        labels = self._label_lists(y) if is_table else self._label_numbers(y)
        if is_small:
            matrix = _checked(matrix.compute()) if is_dask_array(matrix) else matrix
            order = in_order_of_content(matrix, labels)
            matrix, labels = _taken(matrix, order), labels[order]
        return matrix, labels, None if weights is None else weights[rows]

    def _validated(self, matrix: Any, y: Any, is_table: bool) -> tuple[Any, Any]:
        if is_dask_array(matrix) and matrix.dtype.kind not in "OU":
            if matrix.ndim != 2:
                raise InputError(f"X must have two dimensions, not {matrix.ndim}.")
            matrix = matrix.copy().compute_chunk_sizes() if np.isnan(matrix.shape).any() else matrix
            matrix, y = validate_data(self, matrix, y, skip_check_array=True)
        elif are_texts(matrix := _computed(matrix)):
            matrix = texts_of(matrix)
        else:
            return cast(tuple[Any, Any], validate_data(self, matrix, y, multi_output=is_table, **_ACCEPTED))
        y = check_array(y, accept_sparse="csr", dtype=None) if is_table else column_or_1d(y, warn=True)
        check_consistent_length(matrix, y)
        return matrix, y

    def _label_numbers(self, y: Any) -> Array:
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has one class, and a classifier needs two or more.")
        return np.asarray(labels, np.int32)

    def _label_lists(self, y: Any) -> Array:
        table = scipy.sparse.coo_array(y if scipy.sparse.issparse(y) else np.asarray(y))
        if table.shape[1] > MOST_LABELS:
            raise InputError(f"y has {table.shape[1]:,} labels, and at most {MOST_LABELS:,} are allowed.")
        if not np.isin(table.data, (0, 1)).all():
            raise InputError("With several labels a row, y must hold only 0 and 1.")
        self.classes_, self._label_type, is_set = np.arange(table.shape[1]), table.dtype, table.data > 0
        return from_pairs(table.row[is_set], table.col[is_set], table.shape[0])

    def _settings(self, rows: int) -> tuple[Linear, TrainingSettings]:
        given = self.get_params(deep=False)
        wrapped, seed = given.pop("estimator"), given.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        if wrapped is not None:
            is_plain = isinstance(wrapped, SGDClassifier) and not (wrapped.average or wrapped.early_stopping)
            if not is_plain or wrapped.class_weight not in (None, "balanced"):
                raise InputError(
                    "estimator must be an SGDClassifier without average, early_stopping or a dictionary as "
                    "class_weight."
                )
            given["batch_size"] = 1
        try:
            class_weight: Any = getattr(wrapped, "class_weight", None) or "none"
            training = TrainingSettings(chunks=given.pop("chunks"), class_weight=class_weight)
            settings = ModelSettings(seed=seed, **given)
        except InputError as error:
            as_parameters = re.sub(r"--([\w-]+)", lambda flag: flag[1].replace("-", "_"), str(error))
            raise InputError(as_parameters) from None
        return Linear().with_epochs(table_epochs(rows), settings).with_given(settings), training

    def _fit_own(
        self, model: Linear, target: Target, rows: TrainingRows[Any], chunks: list[Chunk], executor: Executor
    ) -> None:
        chunks[:], scaling = scale_blocks(chunks, executor)  # Assigning in place frees the unscaled ones.
        features = SparseFeatures(
            summary="",
            columns=len(scaling.used) + 1,
            text_columns=0,
            text_weakness=0.0,
            features_a_row=scaling.features_a_row,
            typical_value=scaling.typical_value,
        )
        rows = replace(rows, features=features)
        done, confidence = self._train(model, model.learner(rows), rows, executor), Confidence(target)
        if held_out := done.held_out(rows.labels):
            confidence = done.carry_over(held_out.confidence(target))
        elif isinstance(target, SeveralLabels):  # There are no validation rows to choose thresholds on.
            task = executor.submit("calibrate", operator.getitem, chunks[0].train[0].location, "priors")
            [priors] = executor.gather([task])
            confidence = Confidence(SeveralLabels(tuple(priors.tolist()), (0.5,) * rows.labels))
        weights = done.state()["weights"].T.astype(np.float64) / confidence.temperature
        self.coef_ = np.zeros((len(weights), self.n_features_in_))
        self.coef_[:, scaling.used] = weights[:, :-1] * scaling.factors
        self.intercept_ = weights[:, -1] - self.coef_[:, scaling.used] @ scaling.centres
        if isinstance(rules := confidence.target, SeveralLabels):
            self.intercept_, self.thresholds_ = self.intercept_ + rules.biases, np.array(rules.thresholds)
            self._at_least_one = rules.at_least_one

    def _train(
        self, model: Linear, learner: Learner, rows: TrainingRows[Any], executor: Executor
    ) -> Finished:
        done = run_job(model.job_for(learner, model.table_schedule(), rows), executor)
        self.n_iter_ = done.progress.records[-1].epoch
        return done

    def _predictions(self, rows: Any) -> Predictions:
        """The biases are in `intercept_`, and a user may have moved `thresholds_`."""
        target: Target = OneLabel()
        if hasattr(self, "thresholds_"):
            target = SeveralLabels((0.0,) * len(self.classes_), tuple(self.thresholds_), self._at_least_one)
        return target.predictions(self._logits(rows))

    def _answers(self, rows: Any) -> Array:
        if hasattr(self, "thresholds_"):
            return self._predictions(rows).given.astype(self._label_type)
        return np.asarray(self.classes_[self._logits(rows).argmax(axis=1)])

    def _scores(self, rows: Any) -> Array:
        scores = np.asarray(rows @ self.coef_.T + self.intercept_)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _logits(self, rows: Any) -> Array:
        scores = self._scores(rows)
        return np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores

    def _for_each_block(self, answer: Callable[[Any], Array], matrix: Any) -> Any:
        if self._words:
            return answer(self._words.matrix(texts_of(_computed(matrix))))
        if not is_dask_array(matrix):
            return answer(validate_data(self, matrix, reset=False, **_ACCEPTED))
        validate_data(self, matrix, reset=False, skip_check_array=True)
        example = answer(np.zeros((1, self.n_features_in_)))
        shape = {"drop_axis": 1} if example.ndim == 1 else {"chunks": (matrix.chunks[0], example.shape[1:])}
        return matrix.rechunk({1: -1}).map_blocks(
            lambda rows: answer(_checked(rows)) if rows.shape[0] else example[:0], meta=example[:0], **shape
        )


def _computed(given: Any) -> Any:
    return given.compute() if hasattr(given, "dask") else given


def _taken(matrix: Any, rows: Array) -> Any:
    return matrix.take(rows) if isinstance(matrix, Inputs) else matrix[rows]


def _checked(matrix: Any) -> Any:
    matrix = check_array(matrix, input_name="X", **_ACCEPTED)
    return scipy.sparse.csr_array(matrix) if scipy.sparse.issparse(matrix) else matrix
