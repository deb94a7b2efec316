"""The linear learner's default learning rate."""

import math

from chunkwise.pipeline.models.linear.learner import FullBatchLearner, LinearLearner
from chunkwise.pipeline.targets.losses import SOFTMAX, Loss


def linear_learner(
    features: int,
    labels: int,
    features_a_row: float,
    typical_value: float | None,
    optimizer: str,
    batch_size: int | None,
    rate: float | None = None,
    loss: Loss = SOFTMAX,
    weakness: float = 0.0,
    **penalties_and_momentum: float,
) -> LinearLearner:
    """Build a learner whose default rate suits these rows. Without a `typical_value`, the rows are texts
    scaled to length 1. Without a `batch_size`, each step takes all rows.

    AdaGrad and Adam move every weight by about the rate, so they move a row's logit by the rate times the sum
    of its values. More labels need larger logits. Epsilon scales with a feature's typical value. The
    factors were chosen on training rows.

    A text's rate is high enough to learn rare words by heart. If the text has much `weakness`, that drowns
    a table's other columns. So the rate falls, and epsilon grows to hold back the rare features most.
    """
    reach = math.sqrt(math.log(labels)) * (math.sqrt(2) if labels == 2 else 1)
    reach *= loss.rate_factor
    reach *= 1 - 0.75 * weakness
    value = typical_value or 1 / math.sqrt(features_a_row)
    unit = reach / (features_a_row * value)
    adagrad = unit * (5 if typical_value else 7)
    plain = unit / value * (1 - penalties_and_momentum.get("momentum", 0)) * min(batch_size or 32, 32)
    rates = {
        "adagrad": adagrad,
        "ftrl": adagrad,
        "adam": 0.15 * unit,
        "sgd": plain / (8 if typical_value else 1),
    }
    epsilon = 2 * value * (1 + 31 * weakness**2) / min(batch_size or 1000, 1000)
    if not batch_size:
        rates["adam"] *= 10
    kind = LinearLearner if batch_size else FullBatchLearner
    return kind(
        features,
        labels,
        rate or rates[optimizer],
        optimizer,
        epsilon,
        loss=loss,
        **penalties_and_momentum,
    )
