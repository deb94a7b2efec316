"""What `train --feedback` takes from a log, as one file that cannot change under the later steps."""

import base64
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.data.traffic.feedback import Labels, name_of, read_feedback, unmatched_warnings
from chunkwise.pipeline.data.traffic.log_folder import LogFolder, read_lines
from chunkwise.pipeline.kinds.batches import IMAGE, RowCells
from chunkwise.pipeline.kinds.column_roles import ANSWERED_BY, LOG_NAMES
from chunkwise.pipeline.store.outputs import Store


class LoggedRow(Struct, frozen=True):
    cells: RowCells
    labels: Labels  # None if it has no feedback


class LogSnapshot(NamedTuple):
    file: Snapshot  # It has a LoggedRow on each line. Later feedback comes later.
    unmatched: int  # the ids that match no logged row
    warnings: list[str]


def snapshot_of_log(log: LogFolder, name: str, unlabelled_rows: int, store: Store) -> LogSnapshot:
    """Take the rows with feedback, and so many of the newest rows besides."""
    feedback = read_feedback(log)
    names = {name_of(each.answered_by) for each in feedback if each.row}
    if name not in names and len(names) > 1:
        raise InputError(
            f"--feedback {log.path} has feedback for {listed(sorted(names))}, and none for {name}. Give each "
            "model a log of its own."
        )
    own_name = min(names) if len(names) == 1 else name  # A new name may well learn from an old one's.
    rows = [(each.row, each.labels) for each in feedback if each.row]
    rows += [(row, None) for row in itertools.islice(_newest_rows(log), unlabelled_rows)]
    has_images = any(log.path.glob("*.[jp][pn]g"))
    with temporary_folder() as scratch:
        with (path := scratch / "feedback.jsonl").open("wb") as file:
            for row, labels in rows:
                if name_of(row[ANSWERED_BY]) == own_name:
                    cells = {column: cell for column, cell in row.items() if column not in LOG_NAMES}
                    cells = _with_image(cells, log.path) if has_images else cells
                    file.write(msgspec.json.encode(LoggedRow(cells, labels)) + b"\n")
        snapshot = take_snapshot(str(path), store)
    unmatched = sum(not each.row for each in feedback)
    return LogSnapshot(snapshot, unmatched, unmatched_warnings(unmatched) + log.warnings())


def _newest_rows(log: LogFolder) -> Iterator[RowCells]:
    for path in reversed(log.answer_files()):
        yield from (row for row, _ in read_lines(path, RowCells))


def _with_image(cells: RowCells, folder: Path) -> RowCells:
    """Put the image in place of its file's name, as a request has it. If it is gone, the row has no input."""
    path = folder / Path(str(cells.get(IMAGE))).name
    return {IMAGE: base64.b64encode(path.read_bytes()).decode()} if path.is_file() else {}
