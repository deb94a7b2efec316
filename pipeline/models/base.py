"""The base class of all models. Other code asks a Model for whatever differs between them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, NamedTuple, Self

from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.featurizer import F, Featurizer
from chunkwise.pipeline.models.protocol import Learner, Pace, State
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.predict import model_entry


class Head(NamedTuple):
    """An encoder, and the layer that turns its vectors into logits. See `predict/heads.py`."""

    name: str
    encoder: bytes  # its file
    centre: Array
    weights: Array


@dataclass(frozen=True, kw_only=True)
class Model(ABC, Generic[F]):
    """One model on one kind of input. F is the record that its featurizer returns.

    Its fields are the settings that it takes, under their names in ModelSettings, with their defaults. A
    subclass adds fields for more. The user's values replace the defaults, and any other setting is refused.
    """

    model: str = ""  # its name
    seed: int = ModelSettings.seed
    epochs: int = 10
    patience: int = 2
    batch_size: int | str = 1
    learning_rate: float | None = None  # With None, the learner uses a rate of its own.
    learning_rate_decay: float = 0.0
    average_every: int | None = None  # With None, the schedule chooses.
    outer_momentum: float = 0.0
    multi_label: bool = False  # It comes from the rows.

    takes_several_labels: ClassVar[bool] = False

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        """Return the model with its defaults. Override this where they depend on the data."""
        return cls()

    @abstractmethod
    def featurizer(self, rows: Rows) -> Featurizer[F]: ...

    @abstractmethod
    def learner(self, features: F, folder: str, labels: int) -> Learner:
        """Build the learner. The featurizer wrote into `folder`, and `labels` is the number of labels."""

    @abstractmethod
    def export(self, features: F, folder: str, learner: Any, state: State) -> tuple[Struct, Arrays]:
        """Return the configuration and the arrays for the predictor. Leave out the optimizer's state."""

    def heads(self, folder: str, learner: Any, state: State) -> list[Head]:
        """Return the encoders whose logits are added to the predictor's."""
        return []

    def takes(self, setting: str) -> bool:
        return hasattr(self, setting)

    def pace(self, features: F) -> Pace:
        return Pace()

    @property
    def minibatch_rows(self) -> int | None:
        """None stands for all rows."""
        return self.batch_size if isinstance(self.batch_size, int) else None

    def with_given(self, settings: ModelSettings) -> Self:
        given = {
            each.name: getattr(settings, each.name)
            for each in ModelSettings.declared()
            if each.name in vars(self)
        }
        return replace(self, **{name: value for name, value in given.items() if value is not None})


def choose_model(rows: Rows, settings: ModelSettings) -> Model[Any]:
    """Return the model that the settings ask for, with every setting filled in."""
    kind = rows.kind
    name = settings.model or kind.default_model
    if not (place := model_entry(name).models.get(kind.name)):
        raise InputError(
            f"--model {name} does not take {kind.name}s. Leave it out, or give {kind.default_model}."
        )
    model: Model[Any] = resolve_name(f"chunkwise.pipeline.{place}").for_rows(rows, settings)
    for each in ModelSettings.declared():
        if (value := getattr(settings, each.name)) and value != each.default and not model.takes(each.name):
            raise InputError(
                f"{each.flag} does not apply to the model {name} on {kind.name}s. Leave it out, or name "
                "another --model."
            )
    if rows.multi_label and not model.takes_several_labels:
        raise InputError(
            f"The model {name} gives one label a row. Leave out --model, or pass --combined-labels."
        )
    return replace(model.with_given(settings), model=name, multi_label=rows.multi_label)
