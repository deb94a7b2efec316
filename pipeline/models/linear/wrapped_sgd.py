"""scikit-learn's `SGDClassifier` as a learner. Each step gives the state to a new copy of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from chunkwise.pipeline.core.arrays import Array, log_softmax
from chunkwise.pipeline.models.averaging.protocol import Delta, LocalResult, Merge, Piece, Role, State, Step
from chunkwise.pipeline.models.blocks import Block
from chunkwise.pipeline.targets.losses import SOFTMAX


@dataclass(frozen=True)
class WrappedSGD:
    """This learner reads a block's inputs from its `matrix`."""

    estimator: Any
    features: int
    labels: int

    @property
    def roles(self) -> dict[str, Role]:
        steps = Role(Merge.MEAN, is_statistic=True, only_grows=True)  # The rate falls as these grow.
        return {"coef_": Role(Merge.MEAN), "intercept_": Role(Merge.MEAN), "t_": steps}

    def initial_state(self) -> State:
        width = SOFTMAX.columns(self.labels)
        return {"coef_": np.zeros((width, self.features)), "intercept_": np.zeros(width), "t_": np.ones(1)}

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult:
        seed = int(np.random.SeedSequence(step.seed).generate_state(1)[0])
        model = self.fitted(state).set_params(shuffle=False, class_weight=None, random_state=seed, verbose=0)
        loss = 0.0
        for block, rows in pieces:
            own = {name: block[name][rows] for name in ("matrix", "labels", "weights")}
            loss -= log_softmax(self.logits(state, own))[np.arange(len(rows)), own["labels"]].sum()
            model.partial_fit(own["matrix"].astype(np.float64), own["labels"], sample_weight=own["weights"])
        return LocalResult({name: Delta(getattr(model, name) - state[name]) for name in state}, float(loss))

    def logits(self, state: State, block: Block) -> Array:
        scores = block["matrix"] @ state["coef_"].T + state["intercept_"]
        return np.hstack([np.zeros_like(scores), scores]) if self.labels == 2 else np.asarray(scores)

    def fitted(self, state: State) -> Any:
        model = clone(self.estimator)
        model.coef_, model.intercept_ = state["coef_"].copy(), state["intercept_"].copy()
        model.t_ = float(state["t_"][0])
        model.classes_, model.n_features_in_ = np.arange(self.labels), self.features
        return model
