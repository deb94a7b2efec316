"""What is said of logged rows afterwards: the labels that people give, and the answers of a shadow."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct, structs

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.labels import (
    MOST_LABELS_A_ROW,
    by_caseless,
    caseless,
    clean_label,
    respellings,
)
from chunkwise.pipeline.data.traffic.log_folder import FEEDBACK, Appender, LogFolder, Versioned
from chunkwise.pipeline.kinds.batches import RowCells
from chunkwise.pipeline.kinds.column_roles import ANSWERED_BY
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import JOINER, from_lists, names_of

MOST_CHARACTERS = 200  # of a label or an id

Labels = list[str] | None  # None takes earlier feedback back.


class Feedback(Versioned, frozen=True):
    """It has a copy of its row, and so outlasts the log."""

    prediction_id: str
    labels: Labels
    received: float  # in seconds since 1970
    row: RowCells | None  # as it was logged. None if the id has matched no row yet.

    @property
    def answered_by(self) -> str:
        return str(self.row[ANSWERED_BY]) if self.row else ""


class Receipt(Struct, frozen=True):
    accepted: int
    unmatched: list[str]  # the ids among them that match no logged row
    new_labels: list[str]  # that the model does not know


class ShadowAnswer(Versioned, frozen=True):
    """What `serve --shadow` logs of each row."""

    prediction_id: str
    guess: str
    guess_probability: float
    answered_by: str
    served_guess: str  # These two are the real answer's.
    served_by: str

    @property
    def agrees(self) -> bool:
        return is_right(self.guess, [self.served_guess])


def is_right(guess: str, labels: Sequence[str]) -> bool:
    return set(guess.split(JOINER)) == set(JOINER.join(labels).split(JOINER))


class LabelSpeller:
    """Gives a row's labels the form that the model has for them."""

    def __init__(self, model: Classifier) -> None:
        self._model, self._by_caseless = model, by_caseless(model.labels)
        self._numbers = {label: number for number, label in enumerate(model.labels)}

    def __call__(self, given: Sequence[str], place: str) -> list[str]:
        model, names = self._model, []
        for name in map(clean_label, given):
            parts = [name] if name in self._numbers else name.split(JOINER)
            names += [self._spelled(part.strip()) for part in parts]
        labels = list(dict.fromkeys(names))
        if not all(0 < len(label) <= MOST_CHARACTERS for label in labels):
            raise InputError(f"{place}: a label must have 1 to {MOST_CHARACTERS} characters.")
        if len(labels) > MOST_LABELS_A_ROW:
            raise InputError(f"{place}: a row may have at most {MOST_LABELS_A_ROW} labels.")
        if len(labels) != 1 and not model.multi_label:
            raise InputError(f"{place}: the model gives one label a row, and this has {len(labels)}.")
        if not (model.multi_label and labels and self._numbers.keys() >= set(labels)):
            return labels
        # The last label of a path stands for all of it.
        numbers = model.target.implied(from_lists([[self._numbers[label] for label in labels]]))
        return names_of(numbers, model.labels)[0]

    def _spelled(self, label: str) -> str:
        if label in self._numbers:
            return label
        return self._by_caseless.get(caseless(label)) or respellings([label], self._numbers).get(label, label)


def store_feedback(
    log: LogFolder, appender: Appender, model: Classifier, labels: Mapping[str, Labels]
) -> Receipt:
    """Return once the labels of these ids are on the disk."""
    now = time.time()
    records = [Feedback(id, own, now, log.row_of(id)) for id, own in labels.items()]
    if records:
        appender.append(f"{datetime.fromtimestamp(now, UTC):%F}", records, FEEDBACK)
        appender.sync()
    given = {label for own in labels.values() for label in own or []}
    unmatched = [each.prediction_id for each in records if not each.row]
    return Receipt(len(records), unmatched, sorted(given - set(model.labels)))


def read_feedback(log: LogFolder, since: str = "") -> list[Feedback]:
    """Return the latest for each id, the oldest first. `since` is the first day on which it may have come."""
    latest: dict[str, Feedback] = {}
    for record in sorted(log.records(FEEDBACK, Feedback, since), key=lambda each: each.received):
        earlier = latest.pop(record.prediction_id, record)
        # The row may have come since, as when the logs of several machines are copied together.
        row = record.row or earlier.row or log.row_of(record.prediction_id)
        latest[record.prediction_id] = structs.replace(record, row=row)
    return [each for each in latest.values() if each.labels is not None]


def name_of(title: str) -> str:
    """Return the name in a title such as routing/3."""
    return title.rpartition("/")[0]


def unmatched_warnings(count: int) -> list[str]:
    return [f"{count:,} ids of the feedback match no logged row, so they are not used."] if count else []
