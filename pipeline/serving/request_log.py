"""`serve --log`: each row with its answer, and the feedback on it."""

import functools
import hashlib
import logging
import os
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from chunkwise.pipeline.core.environment import make_private_folder, open_privately
from chunkwise.pipeline.core.errors import InputError, describe
from chunkwise.pipeline.data.traffic.feedback import Labels, Receipt, store_feedback
from chunkwise.pipeline.data.traffic.log_folder import FEEDBACK, IMAGE_ANSWERS, Appender, LogFolder, day_of
from chunkwise.pipeline.kinds.batches import IMAGE, TEXT, RowCells, first_match, plain_name
from chunkwise.pipeline.kinds.column_roles import (
    ANSWERED_BY,
    GUESS_MARKS,
    GUESS_NAMES,
    LOG_NAMES,
    LOGGED_AT,
    PREDICTION_ID,
    UNCALIBRATED,
)
from chunkwise.pipeline.kinds.image import decode, image_ending
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.serving.questions import Answers, Question
from chunkwise.pipeline.targets.label_arrays import JOINER

log = logging.getLogger(__name__)

_MARKS = ("unsure", "out_of_scope")


class RequestLog:
    """A fault in logging a row never fails its request. Feedback that cannot be written is refused."""

    def __init__(self, folder: str) -> None:
        self.folder = LogFolder(folder)
        self.problem: str | None = None
        make_private_folder(self.folder.path)
        if not os.access(self.folder.path, os.W_OK):
            raise InputError(f"--log {folder} cannot be written to.")
        make_private_folder(self.folder.path / FEEDBACK)
        self._rows, self._rows_lock, self._logged = Appender(self.folder.path), threading.Lock(), 0
        self._feedback, self._feedback_lock = Appender(self.folder.path), threading.Lock()

    def add(self, model: Classifier, question: Question, answers: Answers) -> list[str]:
        """Return each row's prediction_id. The row is written by then, so no kill can take it back."""
        count, now = len(question.inputs), _as_time(int(time.time()))
        with self._rows_lock:  # The numbers must ascend within the file.
            stem, first = self._rows.stem(day_of(now)), self._logged + 1
            ids = [f"{stem}-{number}" for number in range(first, first + count)]
            self._logged += count
            try:
                if ids:
                    rows = self._logged_rows(model, question, answers, ids, now)
                    self._rows.append(day_of(now), rows, IMAGE_ANSWERS if model.columns.image else "")
                self.problem = None
            except OSError as error:
                if not self.problem:
                    log.warning("Requests are answered but not logged. %s", describe(error))
                self.problem = f"The log cannot be written: {error.strerror}."
        return ids

    def add_feedback(self, model: Classifier, labels: Mapping[str, Labels]) -> Receipt:
        with self._feedback_lock:
            return store_feedback(self.folder, self._feedback, model, labels)

    def _logged_rows(
        self, model: Classifier, question: Question, answers: Answers, ids: list[str], now: str
    ) -> list[RowCells]:
        rows: list[RowCells] = []
        for batch in question.batches:
            columns, names = batch.columns, _logged_names(model.columns, tuple(batch.columns))
            for at in range(len(batch)):
                row: RowCells = {name: "" if given is None else columns[given][at] for name, given in names}
                if model.columns.image:
                    row[IMAGE] = self._saved(row[IMAGE], now)
                row |= _guess_of(model, answers, len(rows))
                row[LOGGED_AT], row[PREDICTION_ID] = now, ids[len(rows)]
                rows.append(row)
        return rows

    def _saved(self, content: bytes, now: str) -> str:
        ending, moment = image_ending(content) or ".png", datetime.fromisoformat(now)
        path = self.folder.path / f"{moment:%FT%H%M%SZ}-{hashlib.sha256(content).hexdigest()[:16]}{ending}"
        unfinished = path.with_name(f".{os.getpid()}")  # Readers skip hidden files.
        with open(unfinished, "wb", opener=open_privately) as file:
            if content.startswith(b"P"):  # This is Netpbm, which readers do not take.
                decode(content).save(file, "PNG")
            else:
                file.write(content)
        return unfinished.replace(path).name


def answer_text(answer: str | list[str]) -> str:
    return answer if isinstance(answer, str) else JOINER.join(answer)


def _guess_of(model: Classifier, answers: Answers, row: int) -> RowCells:
    """The answer is not named `label`, so that nothing takes the row for a labelled one."""
    cells = {
        GUESS_NAMES[0]: answer_text(answers[model.target.answer_column][row]),
        GUESS_NAMES[1]: answers["probability"][row],
        ANSWERED_BY: model.title,
    }
    marks = {mark: answers[mark][row] for mark in _MARKS if mark in answers}
    if model.is_untested or not model.target.probability_is_of_answer:
        marks[UNCALIBRATED] = True
    if marks:
        cells[GUESS_MARKS] = " ".join(mark for mark in marks if marks[mark])
    return cells


@functools.lru_cache(maxsize=1)
def _as_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@functools.lru_cache(maxsize=16)
def _logged_names(columns: Columns, given: tuple[str, ...]) -> list[tuple[str, str | None]]:
    """Pair each column of the log with the request's. They are named as the model names them, however the
    client spelled them, so that all rows are alike."""
    found = {name: first_match(given, [name]) for name in columns.kind.column_names}
    if not all(found.values()):  # It was sent as one text.
        whole = first_match(given, [columns.text, TEXT])
        found = {name: None if number else whole for number, name in enumerate(found)}
    taken, used = set(map(plain_name, [*found, *LOG_NAMES])), set(found.values())
    for name in given:  # A reader would refuse both `label` and `Label`.
        if name not in used and (plain := plain_name(name)) not in taken:
            found[columns.label if plain == plain_name(columns.label) else name.strip().lower()] = name
            taken.add(plain)
    return list(found.items())
