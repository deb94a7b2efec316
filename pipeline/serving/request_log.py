"""`serve --log`: each row with its answer, in a folder that is a source for `drift` and `suggest`."""

import errno
import hashlib
import json
import logging
import os
import threading
from datetime import UTC, datetime
from pathlib import Path

from chunkwise.pipeline.core.environment import make_private_folder, open_privately
from chunkwise.pipeline.core.errors import InputError, describe
from chunkwise.pipeline.kinds.batches import IMAGE, TEXT, Batch, cell_text, first_match, plain_name
from chunkwise.pipeline.kinds.column_roles import ANSWERED_BY, GUESS_MARKS, GUESS_NAMES, LOG_NAMES, LOGGED_AT
from chunkwise.pipeline.kinds.image import decode
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.serving.questions import Answers, Question, records_of
from chunkwise.pipeline.targets.label_arrays import JOINER, each_name
from chunkwise.pipeline.targets.target import Target

log = logging.getLogger(__name__)

_MARKS = ("unsure", "out_of_scope")


class RequestLog:
    """Each process appends to a file of its own for each day. A fault here never fails a request."""

    def __init__(self, folder: str) -> None:
        self._folder, self._lock = Path(folder).expanduser().absolute(), threading.Lock()
        self.problem: str | None = None
        make_private_folder(self._folder)
        if not os.access(self._folder, os.W_OK):
            raise InputError(f"--log {folder} cannot be written to.")

    def add(self, model: Classifier, question: Question, answers: Answers) -> None:
        now = datetime.now(UTC)
        try:
            rows = [
                row | {LOGGED_AT: now.isoformat(timespec="seconds"), ANSWERED_BY: model.title}
                for batch, own in question.with_answers(answers)
                for row in records_of(self._inputs(model, batch, now) | _guesses(own, model.target))
            ]
            lines = "".join(json.dumps(row, ensure_ascii=False, default=cell_text) + "\n" for row in rows)
            # Images are a source by themselves, and readers skip a hidden folder.
            folder = self._folder / ".answers" if model.columns.image else self._folder
            if lines:
                make_private_folder(folder)
                self._append(folder / f"{now:%F}-{os.getpid()}.jsonl", lines.encode(errors="replace"))
        except OSError as error:
            if not self.problem:
                log.warning("Requests are answered but not logged. %s", describe(error))
            self.problem = f"The log cannot be written: {error.strerror}."
        else:
            self.problem = None

    def _inputs(self, model: Classifier, batch: Batch, now: datetime) -> Answers:
        """Name the columns as the model does, however the client spelled them, so that all rows are alike."""
        columns = dict(batch.columns)
        if model.columns.image:
            return columns | {IMAGE: [self._saved(content, now) for content in columns[IMAGE]]}
        found = {name: first_match(batch.names, [name]) for name in model.kind.column_names}
        if not all(found.values()):  # It was sent as one text.
            whole = first_match(batch.names, [model.columns.text, TEXT])
            found = {name: None if number else whole for number, name in enumerate(found)}
        own = {name: columns.pop(given) if given else [""] * len(batch) for name, given in found.items()}
        taken, label = set(map(plain_name, [*own, *LOG_NAMES])), model.columns.label
        for name, cells in columns.items():  # A reader would refuse both `label` and `Label`.
            if (plain := plain_name(name)) not in taken:
                spelled = label if plain == plain_name(label) else name.strip().lower()
                own[spelled] = [None if cell != cell else cell for cell in cells]  # JSON has no NaN.
                taken.add(plain)
        return own

    def _saved(self, content: bytes, now: datetime) -> str:
        ending = "jpg" if content.startswith(b"\xff") else "png"
        path = self._folder / f"{now:%FT%H%M%SZ}-{hashlib.sha256(content).hexdigest()[:16]}.{ending}"
        unfinished = path.with_name(f".{os.getpid()}-{threading.get_ident()}")  # Readers skip hidden files.
        with open(unfinished, "wb", opener=open_privately) as file:
            if content.startswith(b"P"):  # Readers take only PNG and JPEG, and this is Netpbm.
                decode(content).save(file, "PNG")
            else:
                file.write(content)
        return unfinished.replace(path).name

    def _append(self, path: Path, lines: bytes) -> None:
        """The file is opened each time, so old files may be removed at any moment."""
        with self._lock, open(path, "ab", buffering=0, opener=open_privately) as file:
            size = file.tell()
            if file.write(lines) < len(lines):  # Half a line would make the whole file unreadable.
                file.truncate(size)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _guesses(answers: Answers, target: Target) -> Answers:
    """The answer is not named `label`, so that nothing takes the row for a labelled one."""
    labels = [JOINER.join(each_name([own])) for own in answers[target.answer_column]]
    columns = dict(zip(GUESS_NAMES, (labels, answers["probability"]), strict=True))
    if marks := [mark for mark in _MARKS if mark in answers]:
        rows = range(len(labels))
        columns[GUESS_MARKS] = [" ".join(mark for mark in marks if answers[mark][row]) for row in rows]
    return columns
