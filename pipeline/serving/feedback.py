"""The body of `POST /feedback`."""

from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.traffic.feedback import MOST_CHARACTERS, Labels, LabelSpeller
from chunkwise.pipeline.kinds.batches import cell_text
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.serving.refusals import too_much
from chunkwise.pipeline.serving.settings import MOST_ROWS

_Label = str | int | bool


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
