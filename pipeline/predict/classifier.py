"""A trained model, as its users hold it."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Protocol, cast

import numpy as np
from msgspec import Meta, Struct, structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.fast_paths import plain_code, repays_compiling
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import strip_mail
from chunkwise.pipeline.kinds.tokens import Vocabulary
from chunkwise.pipeline.predict.scope import Neighbours, Scope, leads_of
from chunkwise.pipeline.targets.known import AnyTarget
from chunkwise.pipeline.targets.label_arrays import JOINER
from chunkwise.pipeline.targets.predictions import Predictions
from chunkwise.pipeline.targets.routing import Threshold
from chunkwise.pipeline.targets.several_labels import LabelLists
from chunkwise.pipeline.targets.target import Confidence, OneLabel, Target

if TYPE_CHECKING:
    from chunkwise.pipeline.predict.cascade import WordsFirst
    from chunkwise.pipeline.predict.categories import KnownCategories


UNTESTED = "untested: it had no test rows, so its accuracy is not known"
LIST_COLUMNS = ("labels", "probabilities", "sure_labels")  # those that a target may add


class UsedEncoder(Struct, frozen=True):
    name: str
    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]  # of its file, whose name holds it


class Member(Struct, frozen=True):
    """A further model in an ensemble. The names of its arrays start with its number, as in `1/roots`."""

    kind: str
    configuration: Any
    factor: float  # of its logits


class Cascade(Struct, frozen=True):
    least_doubt: float  # of a row that goes on. See `Target.doubts`.
    target: AnyTarget  # These two calibrate the words.
    temperature: float
    factor: float  # These two put the words' logits on the scale of the second stage's.
    shifts: tuple[float, ...]
    # Of a linear model that is the first stage. With None, both stages have the same weights for the words.
    configuration: Any

    @property
    def is_partial(self) -> bool:
        """Tell whether the texts were so long, or so many, that training encoded only the unsure ones."""
        return self.configuration is None

    def check(self, labels: int) -> None:
        self.target.check(labels)
        is_scaled = 0 < self.temperature < math.inf and 0 < self.factor < math.inf
        if not (is_scaled and len(self.shifts) == labels):
            raise ValueError("its cascade does not fit it")


class ModelDescription(Struct, frozen=True, omit_defaults=True):
    """The content of `model.json`."""

    written_by: str
    kind: str  # the value of --model
    configuration: Any  # a record of the model's own, which its predictor reads with `msgspec.convert`
    labels: list[str]
    temperature: float
    routing: Threshold | None
    columns: Columns
    mail_rules: int | None  # their version, if the model strips mail
    weights_sha256: str
    name: str | None = None  # Only an exported folder knows these two.
    version: int | None = None
    encoders: tuple[UsedEncoder, ...] = ()
    target: AnyTarget = OneLabel()
    scope: Scope | None = None
    # In an ensemble, the fields above describe the first model, and this multiplies its logits.
    factor: float | None = None
    members: tuple[Member, ...] = ()
    # Some for each column of a table. Explanations start from them.
    typical_cells: tuple[tuple[str, ...], ...] = ()
    cascade: Cascade | None = None
    is_untested: bool = False  # It was made without test rows.


class Predictor(Protocol):
    """It is made from a ModelDescription and its arrays, and raises ValueError if they do not fit."""

    def logits(self, inputs: Inputs) -> Array:
        """Return an array of shape (rows, labels). Several threads may call this at once."""


class Encoding(Protocol):
    """A predictor that has an encoder."""

    def logits_and_vectors(self, inputs: Inputs) -> tuple[Array, Array | None]:
        """The vectors are None if the logits did not take one for each row."""

    def vectors(self, texts: Inputs) -> Array: ...


class Classifier:
    """A trained model. Nothing in it changes after loading, so any number of threads may call it.

    Attributes:
        labels: The labels that it knows.
        name: Its name in the registry.
        version: Its version there.
        threshold: An answer with a lower probability is unsure. It is None without `--target-precision`.
        miss_costs: What it costs to miss each label. It is empty without `--miss-cost`.
        is_untested: Whether it was made without test rows, so that its accuracy is not known.
        multi_label: Whether each answer is a list: several labels, or a path of labels.

    Examples:
        >>> from chunkwise.pipeline import load_model
        >>> model = load_model("routing")
        >>> model.predict(["I forgot my password"])
        ['login']
        >>> model.predict_proba(["I forgot my password"]).shape
        (1, 4)
    """

    def __init__(
        self,
        description: ModelDescription,
        predictor: Predictor,
        neighbours: Neighbours | None = None,
        vocabulary: Vocabulary | None = None,
        categories: "KnownCategories | None" = None,
    ) -> None:
        self.vocabulary = vocabulary  # the words that it knows, if it reads words
        self.categories = categories  # likewise
        self.folder: str | None = None  # if it was loaded from an exported one
        self.description, self._predictor, self._neighbours = description, predictor, neighbours
        self.labels, self.name, self.version = description.labels, description.name, description.version
        self.columns, self.kind = description.columns, description.columns.kind
        self.threshold = description.routing.threshold if description.routing else None
        self.target: Target = description.target
        self.miss_costs = dict(zip(self.labels, self.target.miss_costs, strict=False))
        self.multi_label = isinstance(self.target, LabelLists)
        self.is_untested = description.is_untested
        # Where training could not afford a vector for each row, nothing else should ask for one.
        is_partial = description.cascade and description.cascade.is_partial
        self.has_vectors = bool(description.encoders) and not is_partial

    def __repr__(self) -> str:
        note = ", untested" if self.is_untested else ""
        return f"<chunkwise model {self.title}, {len(self.labels)} labels{note}>"

    @property
    def title(self) -> str:
        return f"{self.name}/{self.version}"

    @property
    def warnings(self) -> list[str]:
        """Return what a person should know before they rely on its answers."""
        return [f"{self.title} is {UNTESTED}."] if self.is_untested else []

    def predict(self, inputs: Iterable[Any]) -> list[Any]:
        """Return the label of each input, or its list of labels if `multi_label` is true.

        Args:
            inputs: Texts, images or a table's rows. Rows may be a DataFrame or a list of dictionaries.
        """
        return self.answers(inputs)[self.target.answer_column]

    def predict_proba(self, inputs: Iterable[Any]) -> Array:
        """Return probabilities of shape (inputs, labels), in the order of `labels`.

        Args:
            inputs: The same as for `predict`.
        """
        found = (np.exp(each.logs) for each in self._batches(inputs))
        return np.concatenate([np.empty((0, len(self.labels))), *found])

    def out_of_scope(self, inputs: Iterable[Any], false_alarms: float | None = None) -> list[bool]:
        """Tell for each input whether none of the labels fits it. It needs `--out-of-scope` in training.

        Args:
            inputs: The same as for `predict`.
            false_alarms: The share of ordinary inputs to mark, in place of the one that it was trained with.
        """
        model = self.with_false_alarms(false_alarms)
        model.require_scope()
        return model.answers(inputs)["out_of_scope"]

    def require_scope(self) -> Scope:
        if not self.description.scope:
            raise InputError(f"{self.name or 'This model'} marks no rows. Train it with --out-of-scope.")
        return self.description.scope

    def with_false_alarms(self, share: float | None) -> "Classifier":
        if share is None:
            return self
        if not 0 <= share < 1:
            raise InputError(f"--false-alarms must be at least 0 and below 1, not {share}.")
        scope = structs.replace(self.require_scope(), false_alarms=share)
        changed = copy.copy(self)
        changed.description = structs.replace(self.description, scope=scope)
        return changed

    def answers(
        self, inputs: Iterable[Any], top: int | None = None, is_flat: bool = False
    ) -> dict[str, list[Any]]:
        """Return the columns of an output. With `is_flat`, no cell holds a list."""
        parts = [self.columns_of(each, top) for each in self._batches(inputs)]
        parts = parts or [self.columns_of(self._predictions(np.empty((0, len(self.labels))), None), top)]
        columns = {name: [cell for part in parts for cell in part[name]] for name in parts[0]}
        return flattened(columns, self.ranks(top)) if is_flat else columns

    def try_out(self) -> None:
        """Answer an empty input, and raise if that fails."""
        with plain_code():  # One row is not worth a wait for the compiler.
            probabilities = self.columns_of(self.predictions(self.kind.blank()), None)["probability"]
        if not np.isfinite(probabilities).all():
            raise InputError(f"{self.title} is damaged: its probabilities are not numbers.")

    def cleaned(self, inputs: Inputs) -> Inputs:
        if not self.description.mail_rules:
            return inputs
        rows = (row.split("\t", len(self.kind.slots) - 1) for row in inputs.strings())
        return Inputs.of("\t".join([*cells, strip_mail(text)]) for *cells, text in rows)

    def predictions(self, inputs: Inputs) -> Predictions:
        inputs = self.cleaned(inputs)
        with plain_code(not repays_compiling(len(inputs.content))):
            if self.description.encoders:
                return self._predictions(*cast(Encoding, self._predictor).logits_and_vectors(inputs))
            return self._predictions(self._predictor.logits(inputs), None)

    def predictions_with_vectors(self, inputs: Inputs) -> Predictions:
        """If the model `has_vectors`, every row gets one, even if a cascade answers it without."""
        if not (self.has_vectors and self.description.cascade):
            return self.predictions(inputs)
        inputs, cascade = self.cleaned(inputs), cast("WordsFirst", self._predictor)
        with plain_code(not repays_compiling(len(inputs.content))):
            return self._predictions(*cascade.logits_and_all_vectors(inputs, self.kind.for_encoder(inputs)))

    def vectors(self, texts: Inputs) -> Array:
        """Return the first encoder's vectors alone, for texts that are cleaned already."""
        return cast(Encoding, self._predictor).vectors(texts)

    def vectors_of(self, inputs: Inputs) -> Array:
        return self.vectors(self.kind.for_encoder(self.cleaned(inputs)))

    def first_stage(self, inputs: Inputs) -> Predictions:
        """Answer by a cascade's words alone. That is its final answer, except where a row `goes_on`."""
        logits, goes_on = cast("WordsFirst", self._predictor).first_stage(self.cleaned(inputs))
        return self._predictions(logits, None)._replace(goes_on=goes_on)

    def _predictions(self, logits: Array, vectors: Array | None) -> Predictions:
        scope, confidence = self.description.scope, Confidence(self.target, self.description.temperature)
        predictions = confidence.predictions(logits)._replace(vectors=vectors)
        if not scope:
            return predictions
        other = self.labels.index(scope.other_label) if scope.other_label else None
        likeness = self._neighbours.likeness(vectors) if self._neighbours and vectors is not None else 0
        scores = scope.scores(leads_of(self.target, predictions, other), likeness)
        is_marked = (scores < scope.false_alarms) | (predictions.likeliest == other)
        return predictions._replace(scope_scores=scores, is_out_of_scope=is_marked)

    def ranks(self, top: int | None) -> int:
        """Return how many labels `top` lists. That may be fewer than were asked for."""
        return min(top or 0, self.target.rivals(len(self.labels)))

    def columns_of(self, predictions: Predictions, top: int | None) -> dict[str, list[Any]]:
        ranks = predictions.likeliest[:, None]
        if top:
            ranks = np.argsort(-predictions.ranking, axis=1, kind="stable")[:, : self.ranks(top)]
        labels = np.array(self.labels, object)[ranks]
        values = np.exp(np.take_along_axis(predictions.logs, ranks, 1))
        columns = {"label": labels[:, 0].tolist(), "probability": values[:, 0].tolist()}
        columns |= self.target.more_columns(predictions, self.labels, self.threshold)
        if self.threshold is not None:
            columns["unsure"] = (predictions.confidence < self.threshold).tolist()
        if predictions.is_out_of_scope is not None and predictions.scope_scores is not None:
            columns["out_of_scope"] = predictions.is_out_of_scope.tolist()
            columns["scope_score"] = predictions.scope_scores.tolist()
        columns["version"] = [self.version] * len(ranks)
        if top:
            columns["top"] = [
                [{"label": label, "probability": value} for label, value in zip(*row, strict=True)]
                for row in zip(labels.tolist(), values.tolist(), strict=True)
            ]
        return columns

    def _batches(self, inputs: Iterable[Any]) -> Iterator[Predictions]:
        if isinstance(inputs, Inputs):
            return map(self.predictions, inputs.in_parts(self.kind.rows_at_once))
        return map(self.predictions, self.kind.from_python(inputs))


def flattened(answers: dict[str, list[Any]], ranks: int) -> dict[str, list[Any]]:
    """Join each list in one cell, and put so many `top` labels into `label_2` and so on."""
    columns = {name: cells for name, cells in answers.items() if name != "top"}
    for name in columns.keys() & LIST_COLUMNS:
        columns[name] = [JOINER.join(map(str, cell)) for cell in columns[name]]
    for rank in range(1, ranks):
        for name in ("label", "probability"):
            columns[f"{name}_{rank + 1}"] = [row[rank][name] for row in answers["top"]]
    return columns
