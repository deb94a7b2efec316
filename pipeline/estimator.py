"""The engine as a scikit-learn classifier."""

import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import SGDClassifier
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from chunkwise.pipeline.arrays import Array, log_softmax
from chunkwise.pipeline.cluster.current_client import is_dask_array, spread
from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.features.chunks import Chunk, default_chunks
from chunkwise.pipeline.features.matrices import deal_matrix, scale_blocks
from chunkwise.pipeline.models.linear.model import Linear, table_epochs
from chunkwise.pipeline.models.linear.wrapped_sgd import WrappedSGD
from chunkwise.pipeline.models.protocol import Learner, State
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.training.confidence import final_temperature
from chunkwise.pipeline.training.loop import Job, NoCheckpoints, run_rounds
from chunkwise.pipeline.training.rounds import Beginning
from chunkwise.pipeline.training.settings import TrainingSettings
from chunkwise.pipeline.training.stopping import Progress

FEWEST_ROWS_TO_VALIDATE = 1000  # With fewer, the validation tenth is too small to judge by.
_ACCEPTED = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class ChunkwiseClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression on NumPy, SciPy sparse and Dask arrays, averaged over chunks.

    It trains on Dask's current client, or else in this process, with the same result. The parameters are
    the settings of `chunkwise train`. With an `SGDClassifier` as `estimator`, that is what each chunk trains,
    and its own parameters take the place of `batch_size`, `optimizer`, `learning_rate`, `l1` and `l2`.

    After fitting it has `classes_`, `coef_`, `intercept_`, `n_iter_` and, if one was given, `estimator_`.
    """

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

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        matrix, labels = self._validated(X, y.compute() if hasattr(y, "dask") else y)
        model, settings = self._settings(len(labels))
        executor, partitions = spread(matrix, _checked)
        validates = self.estimator is None and len(labels) >= FEWEST_ROWS_TO_VALIDATE
        count = settings.chunks or default_chunks(len(labels))
        chunks = deal_matrix(
            partitions, labels, count, model.seed, validates, settings.class_weight, executor
        )
        del partitions
        if self.estimator is None:
            self._fit_own(model, chunks, settings, executor)
        else:
            learner = WrappedSGD(self.estimator, self.n_features_in_, len(self.classes_))
            self.estimator_ = learner.fitted(self._train(model, learner, chunks, settings, executor)[0])
            self.estimator_.classes_ = self.classes_
            self.coef_, self.intercept_ = self.estimator_.coef_, self.estimator_.intercept_
        return self

    def decision_function(self, X: Any) -> Any:  # noqa: N803
        """For a Dask array the result is lazy, as it is for `predict` and `predict_proba`."""
        check_is_fitted(self)
        return self._for_each_block(self._scores, X)

    def predict(self, X: Any) -> Any:  # noqa: N803
        check_is_fitted(self)
        return self._for_each_block(lambda rows: self.classes_[self._logits(rows).argmax(axis=1)], X)

    @available_if(lambda self: self.estimator is None or hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:  # noqa: N803
        check_is_fitted(self)
        if self.estimator is not None:
            return self._for_each_block(self.estimator_.predict_proba, X)
        return self._for_each_block(lambda rows: np.exp(log_softmax(self._logits(rows))), X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, matrix: Any, y: Any) -> tuple[Any, Array]:
        if is_dask_array(matrix):
            if matrix.ndim != 2:
                raise InputError(f"X must have two dimensions, not {matrix.ndim}.")
            matrix = matrix.copy().compute_chunk_sizes() if np.isnan(matrix.shape).any() else matrix
            matrix, y = validate_data(self, matrix, y, skip_check_array=True)
            check_consistent_length(matrix, y := column_or_1d(y, warn=True))
        else:
            matrix, y = validate_data(self, matrix, y, **_ACCEPTED)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has one class, and a classifier needs two or more.")
        return matrix, labels.astype(np.int32)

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
        self, model: Linear, chunks: list[Chunk], settings: TrainingSettings, executor: Executor
    ) -> None:
        chunks[:], scaling = scale_blocks(chunks, executor)  # Assigning in place frees the unscaled ones.
        learner = model.sparse_learner(
            len(scaling.used) + 1, len(self.classes_), scaling.features_a_row, scaling.typical_value
        )
        state, temperature = self._train(model, learner, chunks, settings, executor)
        weights = state["weights"].T.astype(np.float64) / temperature
        self.coef_ = np.zeros((len(weights), self.n_features_in_))
        self.coef_[:, scaling.used] = weights[:, :-1] * scaling.factors
        self.intercept_ = weights[:, -1] - self.coef_[:, scaling.used] @ scaling.centres

    def _train(
        self,
        model: Linear,
        learner: Learner,
        chunks: list[Chunk],
        settings: TrainingSettings,
        executor: Executor,
    ) -> tuple[State, float]:
        """Return the final state, and the temperature that calibrates it."""
        job = Job.of(model, learner, chunks, model.table_pace(), dict, settings)
        progress = Progress(Beginning(learner))
        self.n_iter_ = max(record.epoch for record in run_rounds(job, progress, executor, NoCheckpoints()))
        temperature = final_temperature(job, progress, executor) if progress.best else 1.0
        return progress.start.open().state, temperature

    def _scores(self, rows: Any) -> Array:
        scores = np.asarray(rows @ self.coef_.T + self.intercept_)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def _logits(self, rows: Any) -> Array:
        scores = self._scores(rows)
        return np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores

    def _for_each_block(self, answer: Callable[[Any], Array], matrix: Any) -> Any:
        if not is_dask_array(matrix):
            return answer(validate_data(self, matrix, reset=False, **_ACCEPTED))
        validate_data(self, matrix, reset=False, skip_check_array=True)
        example = answer(np.zeros((1, self.n_features_in_)))
        shape = {"drop_axis": 1} if example.ndim == 1 else {"chunks": (matrix.chunks[0], example.shape[1:])}
        return matrix.rechunk({1: -1}).map_blocks(
            lambda rows: answer(_checked(rows)) if rows.shape[0] else example[:0], meta=example[:0], **shape
        )


def _checked(matrix: Any) -> Any:
    matrix = check_array(matrix, input_name="X", **_ACCEPTED)
    return scipy.sparse.csr_array(matrix) if scipy.sparse.issparse(matrix) else matrix
