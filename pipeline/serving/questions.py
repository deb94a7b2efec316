"""The bodies of `POST /predict` and `POST /feedback`, and the rows that any request turns into."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.nested import with_nested_fields
from chunkwise.pipeline.data.traffic.feedback import MOST_CHARACTERS, Labels, LabelSpeller
from chunkwise.pipeline.kinds.batches import MOST_COLUMNS, Batch, RowCells, cell_text, too_many_columns
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.serving.refusals import too_much
from chunkwise.pipeline.serving.settings import MOST_ROWS

Answers = dict[str, list[Any]]  # the columns of `Classifier.answers`
_Label = str | int | bool


class PredictRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Give one of `texts`, `rows` and `images`."""

    texts: list[str] | None = None
    rows: Annotated[list[RowCells], Meta(description="Other columns come back unchanged.")] | None = None
    images: Annotated[list[str], Meta(description="Each is an image file in base 64.")] | None = None
    top: Annotated[int, Meta(ge=1, description="Give this many of the likeliest labels.")] | None = None


class Question(NamedTuple):
    batches: list[Batch]  # Neighbouring rows with the same columns share one.
    inputs: Inputs
    top: int | None

    @classmethod
    def of(cls, rows: Sequence[RowCells], field: str, kind: InputKind, top: int | None = None) -> "Question":
        """Each row must have the model's columns, so that a misspelled one never counts as an empty cell."""
        if len(rows) > MOST_ROWS:
            raise too_much(f"`{field}` has {len(rows):,} rows, and a request may have {MOST_ROWS:,}.")
        batches = list(_batches(rows, field, kind))
        inputs = Inputs.concatenate(list(map(kind.read_given, batches)) or [Inputs.of([])])
        return cls(batches, inputs, top)


def read_question(body: bytes, content_type: str, kind: InputKind) -> Question:
    """The body is JSON whatever its type says, since `curl -d` calls it a form."""
    try:
        request = msgspec.json.decode(body, type=PredictRequest)
    except ValueError as error:
        raise InputError(f"The body must be a JSON object with `{kind.request_field}`. {error}.") from None
    given = [field for field in ("texts", "rows", "images") if getattr(request, field) is not None]
    if len(given) != 1 or given[0] not in ("rows", kind.request_field):
        fields = " or ".join(f"`{field}`" for field in dict.fromkeys([kind.request_field, "rows"]))
        found = " and ".join(f"`{field}`" for field in given) or "neither"
        raise InputError(f"This model takes {kind.name}s, so give {fields}. The body has {found}.")
    rows = request.rows or [{kind.request_column: cell} for cell in request.texts or request.images or []]
    return Question.of(rows, given[0], kind, request.top)


def predictions_json(question: Question, answers: Answers) -> bytes:
    rows: list[RowCells] = []
    for batch in question.batches:
        own = {name: cells[len(rows) : len(rows) + len(batch)] for name, cells in answers.items()}
        rows += records_of(batch.with_columns(own).columns)
    return msgspec.json.encode({"predictions": rows})


def records_of(columns: Answers) -> list[RowCells]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _batches(rows: Sequence[RowCells], field: str, kind: InputKind) -> Iterator[Batch]:
    nested_names = [name for name in kind.column_names if "." in name]
    for names, group in groupby(range(len(rows)), lambda number: rows[number].keys()):
        numbers = list(group)
        places = [f"{field}[{number}]" for number in numbers]
        if len(names) > MOST_COLUMNS:
            raise too_many_columns(places[0])
        batch = Batch(places[0], {name: [rows[number][name] for number in numbers] for name in names}, places)
        if nested_names:
            [batch] = with_nested_fields([batch], nested_names)
        yield kind.decoded(batch)


class GivenLabel(Struct, frozen=True, forbid_unknown_fields=True):
    """Give `label` or `labels`. A `label` of null takes earlier feedback back."""

    prediction_id: Annotated[str, Meta(min_length=1, max_length=MOST_CHARACTERS)]
    label: _Label | list[_Label] | UnsetType | None = UNSET
    labels: list[_Label] | UnsetType = UNSET


class FeedbackRequest(Struct, frozen=True, forbid_unknown_fields=True):
    feedback: list[GivenLabel]


def read_labels(body: bytes, model: Classifier) -> dict[str, Labels]:
    """Return the labels by their prediction_id. One wrong entry refuses them all."""
    try:
        entries = msgspec.json.decode(body, type=FeedbackRequest).feedback
    except ValueError as error:
        example = '{"feedback": [{"prediction_id": "…", "label": "…"}]}'
        raise InputError(f"The body must be a JSON object such as {example}. {error}.") from None
    if len(entries) > MOST_ROWS:
        raise too_much(f"`feedback` has {len(entries):,} entries, and a request may have {MOST_ROWS:,}.")
    spelled, labels = LabelSpeller(model), dict[str, Labels]()
    for number, entry in enumerate(entries):
        if (entry.label is UNSET) == (entry.labels is UNSET):
            raise InputError(f"feedback[{number}] must have one of `label` and `labels`.")
        given = entry.labels if entry.label is UNSET else entry.label
        cells = list(map(cell_text, given if isinstance(given, list) else [given]))
        labels[entry.prediction_id.strip()] = None if given is None else spelled(cells, f"feedback[{number}]")
    return labels
