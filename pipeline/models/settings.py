"""The settings that a model reads. One that is left at None gets the model's own default."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import Declared, setting
from chunkwise.pipeline.predict import MODELS

FAST, BALANCED, BEST = "fast", "balanced", "best"  # the values of --effort
ALL = "all"  # As --batch-size, it puts all rows in one minibatch.
# These defaults of the models are here because the help texts quote them.
HASH_BITS, MIN_COUNT, NETWORK_BATCH_SIZE, SEQUENCE_LENGTH, LONGEST_DEFAULT_SIDE = 24, 2, 32, 500, 64


@dataclass(frozen=True)
class ModelSettings(Declared):
    group: ClassVar = "the model"

    model: str | None = setting(
        None,
        f"Train this model: {', '.join(MODELS)}, or your own network as package.module:factory. The "
        "default is linear, with trees for a table, or convnet for images without an encoder.",
    )
    seed: int = setting(0, "Seed every shuffle with this number.", least=0, below=2**63)
    epochs: int | None = setting(
        None,
        "Stop after at most this many epochs. By default it depends on the model and the number of rows.",
        least=1,
    )
    patience: int | None = setting(
        None, "Stop after this many epochs without a gain. The default depends on the model.", least=1
    )
    batch_size: int | str | None = setting(
        None,
        f"Put this many rows in a minibatch. The default is 1, or {NETWORK_BATCH_SIZE} for a network.",
        least=1,
        word=ALL,
    )
    optimizer: Literal["adagrad", "ftrl", "sgd", "adam"] | None = setting(
        None, "Train each chunk with this optimizer. The default is adagrad, or adam for a network."
    )
    learning_rate: float | None = setting(
        None, "Take steps of this size. The default depends on the model and the data.", above=0
    )
    learning_rate_decay: float | None = setting(
        None,
        "Divide the learning rate by 1 + this * the epochs done. The default depends on the model.",
        least=0,
    )
    momentum: float = setting(0.9, "Give the optimizers sgd and adam this momentum.", least=0, below=1)
    l1: float | None = setting(
        None, "Set a weight to zero if its summed gradient is smaller than this.", least=0
    )
    l2: float = setting(0.0, "Put this penalty on the squared weights.", least=0)
    average_every: int | None = setting(
        None, "Average the chunks after this many minibatches. The default depends on the model.", least=1
    )
    outer_momentum: float | None = setting(
        None,
        "Apply this much Nesterov momentum to the averaged change. The default depends on the model.",
        least=0,
        below=1,
    )
    max_delay: int | None = setting(
        None, "Let a round start from weights that are up to this many rounds old.", least=0, most=8
    )
    max_features: int | None = setting(
        None,
        "Keep at most this many words and word pairs. By default it depends on the model and the labels.",
        least=1,
    )
    char_ngrams: int | None = setting(
        None,
        "Also use each run of this many letters, such as 4. It helps with compound words and typos.",
        least=2,
        most=8,
    )
    hash_bits: int | None = setting(
        None,
        f"Hash a table's categories to numbers of this many bits. The default is {HASH_BITS}.",
        least=4,
        most=28,
    )
    min_count: int | None = setting(
        None, f"Drop the categories that fewer training rows have. The default is {MIN_COUNT}.", least=1
    )
    numbers: Literal["bucketed", "scaled", "both"] | None = setting(
        None, "Turn numeric columns into features this way. The default is both, or bucketed for a click log."
    )
    width: int | None = setting(
        None, "Give a network's layers this many units or filters.", least=1, most=8192
    )
    dropout: float | None = setting(
        None, "Leave out this share of a network's units in training.", least=0, below=1
    )
    clip: float | None = setting(
        None, "Shorten a network's gradient to this length. 0 turns that off.", least=0
    )
    sequence_length: int | None = setting(
        None,
        f"Have a network read at most this many tokens. The default is {SEQUENCE_LENGTH}, or its encoder's.",
        least=1,
    )
    bidirectional: bool | None = setting(None, "Have lstm or gru read the text both ways.")
    freeze_embeddings: bool | None = setting(None, "Leave a network's word vectors as they are.")
    image_size: int | None = setting(
        None,
        f"Scale images to this many pixels a side. Without an encoder, the default is theirs, up to "
        f"{LONGEST_DEFAULT_SIDE}.",
        least=4,
        most=256,
    )
    device: Literal["cpu", "cuda"] | None = setting(
        None, "Train a network on this device. The default is cpu."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.l1 and self.optimizer in ("sgd", "adam"):
            raise InputError("--l1 needs --optimizer adagrad or ftrl.")
        if self.max_delay and self.optimizer == "adam":
            raise InputError("--max-delay needs another --optimizer than adam.")
        if self.batch_size == ALL and self.average_every:
            raise InputError("--batch-size all takes no --average-every.")
