"""Labels that lie in several columns: columns of names, or one column of 0 and 1 for each label."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.kinds.batches import (
    IMAGE,
    Batch,
    LabelSet,
    all_matches,
    first_match,
    pattern_matches,
    plain_name,
)
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES
from chunkwise.pipeline.kinds.kind import ColumnHint
from chunkwise.pipeline.targets.several_labels import LabelLists
from chunkwise.pipeline.targets.target import Target

_TAG_NAMES = ("tags", "tag", "categories", "topics", "classes", "intents")
_NUMBERED = re.compile(r"(.*?) ?\(?\d+\)?")
_MOST_MISTYPED, _LONGEST_MARK = 0.1, 20
_MARKS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "x", "✓", "✔"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n"), False),
    "": None,
}


class LabelColumns(NamedTuple):
    names: list[str]
    are_marks: bool  # If so, each column's name is a label.

    @property
    def name(self) -> str:
        return ",".join(self.names)

    def merged(self, batch: Batch) -> Batch:
        """Return the batch with one column in place of these."""
        batch = replace(batch, columns={name: [None] * len(batch) for name in self.names} | batch.columns)
        rows = zip(*map(batch.strings, self.names), strict=True)
        if self.are_marks:
            cells: list[Any] = [self._marked(row, batch, at) for at, row in enumerate(rows)]
        elif len(self.names) == 1:
            cells = batch.columns[self.name]
        else:
            cells = [self.name if list(row) == self.names else list(filter(None, row)) for row in rows]
        others = {name: column for name, column in batch.columns.items() if name not in self.names}
        return replace(batch, columns=others | {self.name: cells})

    def _marked(self, row: Sequence[str], batch: Batch, at: int) -> LabelSet | str | None:
        if list(row) == self.names:  # The header is repeated here.
            return self.name
        try:
            marks = [_MARKS[_plain_mark(cell)] for cell in row]
        except KeyError as error:
            raise InputError(
                f"{batch.place(at)}: {error.args[0][:40]!r} is neither 0 nor 1, in one of the label columns "
                f"{listed(self.names)}. Correct it, or name the right columns with --label-column."
            ) from None
        return None if set(marks) == {None} else LabelSet(itertools.compress(self.names, marks))


@dataclass
class MarkCounts:
    """For each column of a file: how many cells are filled, and how many are marks such as 0 or 1."""

    filled: Counter[str] = field(default_factory=Counter)
    marks: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, batch: Batch) -> "MarkCounts":
        (counts := cls()).add(batch)
        return counts

    def add(self, batch: Batch) -> None:
        for name in batch.names:
            cells = Counter(
                ["an image"] if name == batch.kind == IMAGE else map(str.strip, batch.strings(name))
            )
            del cells[""], cells[name]  # The header may be repeated.
            self.filled[name] += cells.total()
            short = (cell for cell in cells if len(cell) <= _LONGEST_MARK)
            self.marks[name] += sum(cells[cell] for cell in short if _plain_mark(cell) in _MARKS)

    def absorb(self, other: "MarkCounts") -> None:
        self.filled.update(other.filled)
        self.marks.update(other.marks)

    def are_marks(self, names: Sequence[str]) -> bool:
        """A column with a few other cells counts too, so that those are refused and not taken for labels."""
        return all(self.marks[name] >= (1 - _MOST_MISTYPED) * self.filled[name] for name in names)

    def mark_columns(self, besides: Sequence[str]) -> list[str]:
        free = [name for name, cells in self.filled.items() if cells and name not in besides]
        return [name for name in free if self.are_marks([name])]


def marks_by_file(batches: Iterable[Batch]) -> dict[str, MarkCounts]:
    marks: dict[str, MarkCounts] = {}
    for batch in batches:
        marks.setdefault(batch.file, MarkCounts()).add(batch)
    return marks


def label_columns(
    batch: Batch, counts: MarkCounts | None, hint: ColumnHint, target: Target, besides: Sequence[str]
) -> LabelColumns | None:
    """Return None if the labels are in one column that the usual rules find. `counts` are those of the
    batch's whole file, if they are known."""
    is_multi_label, wanted = isinstance(target, LabelLists), hint.named or hint.usual or ""
    if not (is_multi_label or "," in wanted or "*" in wanted):
        return None  # This spares most sources the counting.
    counts = counts or MarkCounts.of(batch)
    free = [name for name in counts.filled if name not in besides]
    one = first_match(free, [wanted] if hint.named else [wanted, *LABEL_NAMES])
    if is_multi_label and not hint.named:
        one = one or first_match(free, _TAG_NAMES)
    stems = [plain_name(one)] if one else [] if hint.named else [*LABEL_NAMES, *_TAG_NAMES]
    numbered = [name for name in free if name != one and _stem(name) in stems]
    if is_multi_label and numbered and (one or not counts.are_marks(numbered)):
        return LabelColumns([one, *numbered] if one else numbered, False)
    if len(names := _matches(free, wanted)) > 1:
        return LabelColumns(names, counts.are_marks(names))
    if not is_multi_label or hint.named:
        return None
    if one:
        return LabelColumns([one], False)
    return LabelColumns(names, True) if len(names := counts.mark_columns(besides)) > 1 else None


def _stem(name: str) -> str | None:
    """`Tag 2` has the stem `tag`, and so has a second column `Tag`, which a reader calls `Tag (2)`."""
    return match[1] if (match := _NUMBERED.fullmatch(plain_name(name))) else None


def _matches(names: list[str], wanted: str) -> list[str]:
    if "*" in wanted and not first_match(names, [wanted]):
        return pattern_matches(names, wanted.split(","))
    return all_matches(names, wanted)


@lru_cache(maxsize=1024)
def _plain_mark(cell: str) -> str:
    """A spreadsheet may write 1 as 1.0, as 1,00 or as 1E+00."""
    try:
        return f"{float(cell.replace(',', '.')):g}"
    except ValueError:
        return cell.strip().casefold()
