"""The base class of all models. Other code asks a Model for whatever differs between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, NamedTuple, Self

from msgspec import Struct

from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.features.featurizer import F, Featurizer
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.models.history import RoundRecord
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.predict import model_entry
from chunkwise.pipeline.targets.losses import SIGMOID, SOFTMAX, Loss
from chunkwise.pipeline.targets.target import Confidence

_EPOCHS_WITH_GUESSES = 4


class Head(NamedTuple):
    """An encoder, and the layer that turns its vectors into logits. See `predict/heads.py`."""

    name: str
    encoder: bytes  # its file
    centre: Array
    weights: Array


@dataclass(frozen=True)
class Fit:
    """What training gives."""

    configuration: Struct  # These two go to the predictor. Leave out any optimizer's state.
    arrays: Arrays
    held_out: HeldOut | None  # for the validation rows, from weights that have not seen them
    history: Sequence[RoundRecord] = ()
    heads: Sequence[Head] = ()  # Their logits are added to the predictor's.
    # If training went on after `held_out` was taken, this carries what was calibrated on it to the arrays.
    carry_over: Callable[[Confidence], Confidence] = lambda confidence: confidence


class EncoderUse(Enum):
    """What a model makes of a pretrained encoder."""

    NONE = auto()
    OPTIONAL = auto()  # It can read frozen ones beside its own features.
    FROZEN = auto()  # It needs a frozen one.
    FINE_TUNED = auto()


class Variant(NamedTuple):
    """One thing for a search to try."""

    model: "Model[Any]"
    has_label_names: bool = False  # If so, each label's name is one more training row.
    has_guesses: bool = False  # If so, the pile trains too, under the labels that its encoders guess.


def with_pile(variant: Variant) -> Variant:
    """Guesses are consistent, so they are soon learned."""
    return variant._replace(model=variant.model.with_best_epoch(_EPOCHS_WITH_GUESSES), has_guesses=True)


class Trial(NamedTuple):
    variant: Variant
    loss: float  # It is calibrated, and less noisy than the accuracy.


class SearchSpace(NamedTuple):
    """What a model may go by in choosing its variants."""

    rows: Rows
    encoders: tuple[Embeddings, ...]
    needs_encoder: bool
    is_small: bool  # If so, each trial is cheap, and is cross-validated.
    effort: str


@dataclass(frozen=True, kw_only=True)
class Model(ABC, Generic[F]):
    """One model on one kind of input. F is the record that its featurizer returns.

    Its fields are the settings that it takes, under their names in ModelSettings, with their defaults. A
    subclass adds fields for more. The user's values replace the defaults, and any other setting is refused.
    """

    model: str = ""  # its name
    seed: int = ModelSettings.seed
    encoders: tuple[Any, ...] = ()  # The plan fills this in.

    encoder_use: ClassVar[EncoderUse] = EncoderUse.NONE
    losses: ClassVar[tuple[Loss, ...]] = (SOFTMAX,)  # Several labels a row need SIGMOID.
    # If False, it is trained beside the linear model, which reads any text. It must then score itself on the
    # folds of `views.py`.
    reads_text: ClassVar[bool] = True

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        """Return the model with its defaults. Override this where they depend on the data."""
        return cls()

    def objection(self, rows: Rows) -> str | None:
        """Say why it cannot learn from these rows, if it cannot."""
        return None

    def for_effort(self, effort: str) -> Sequence[Self]:
        """Return the settings of it that an ensemble trains."""
        return [self]

    @abstractmethod
    def featurizer(self, rows: Rows) -> Featurizer[F]: ...

    @abstractmethod
    def fit(self, rows: TrainingRows[F], executor: Executor, checkpoints: str) -> Fit:
        """Train through tasks of the executor, with the same result whoever runs them. A long fit should keep
        its progress in the folder `checkpoints`. Those of earlier attempts lie beside it, to resume from."""

    def try_out(self, rows: TrainingRows[F], executor: Executor, checkpoints: str, is_small: bool) -> HeldOut:
        """Train for a search, which needs only the held-out logits."""
        held_out = self.fit(rows, executor, checkpoints).held_out
        assert held_out
        return held_out

    def has_variants(self, rows: Rows, effort: str, is_small: bool) -> bool:
        """Tell whether a search is worth making even without an encoder."""
        return False

    def variants(self, space: SearchSpace, trials: Sequence[Trial]) -> Iterator[list[Variant]]:
        """Yield what to try, stage by stage. The search adds each stage's results to `trials`."""
        yield [Variant(self)]

    def with_best_epoch(self, epoch: int) -> Self:
        """Return the model to train without validation rows, if cross-validation did best at this epoch."""
        return self

    @property
    def title(self) -> str:
        """Return what tells this variant from the others, in the log and the report."""
        return self.model

    @property
    def passes(self) -> int:
        """Return how often training may read each block."""
        return 1

    def takes(self, setting: str) -> bool:
        return hasattr(self, setting)

    def recorded(self, loss: Loss) -> dict[str, SettingValue]:
        """Return its settings as a version records them."""
        own = {name: value for name, value in vars(self).items() if name != "encoders"}
        return own | {"multi_label": loss == SIGMOID}

    def with_given(self, settings: ModelSettings) -> Self:
        names = [each.name for each in ModelSettings.declared() if each.name in vars(self)]
        given = {name: getattr(settings, name) for name in names}
        return replace(self, **{name: value for name, value in given.items() if value is not None})


def choose_model(rows: Rows, settings: ModelSettings, name: str) -> Model[Any]:
    """Return the model of this name, with every setting filled in."""
    kind = rows.kind
    if not (place := model_entry(name).models.get(kind.name)):
        raise InputError(
            f"--model {name} does not take {kind.name}s. Leave it out, or give {kind.default_models[-1]}."
        )
    model: Model[Any] = resolve_name(f"chunkwise.pipeline.{place}").for_rows(rows, settings)
    for each in ModelSettings.declared():
        if (value := getattr(settings, each.name)) and value != each.default and not model.takes(each.name):
            raise InputError(
                f"{each.flag} does not apply to the model {name} on {kind.name}s. Leave it out, or name "
                "another --model."
            )
    if rows.target.loss not in model.losses:
        raise InputError(
            f"The model {name} gives one label a row. Leave out --model, or pass --combined-labels."
        )
    return replace(model.with_given(settings), model=name)
