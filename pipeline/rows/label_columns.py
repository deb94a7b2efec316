"""Labels that lie in several columns: columns of names, or one column of 0 and 1 for each label."""

import fnmatch
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from chunkwise.pipeline.errors import InputError, listed
from chunkwise.pipeline.inputs.batches import Batch, LabelSet, all_matches, first_match, plain_name
from chunkwise.pipeline.inputs.column_roles import LABEL_NAMES
from chunkwise.pipeline.inputs.kind import ColumnHint

_TAG_NAMES = ("tags", "tag", "categories", "topics", "classes", "intents")
_NUMBERED = re.compile(r"(.*?) ?\(?\d+\)?")
_MOST_MISTYPED = 0.1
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


def label_columns(
    batch: Batch, hint: ColumnHint, is_multi_label: bool, besides: Sequence[str]
) -> LabelColumns | None:
    """Return None if the labels are in one column that the usual rules find."""
    free = [name for name in batch.names if name not in besides]
    wanted = hint.named or hint.usual or ""
    one = first_match(free, [wanted] if hint.named else [wanted, *LABEL_NAMES])
    if is_multi_label and not hint.named:
        one = one or first_match(free, _TAG_NAMES)
    stems = [plain_name(one)] if one else [] if hint.named else [*LABEL_NAMES, *_TAG_NAMES]
    numbered = [name for name in free if name != one and _stem(name) in stems]
    if is_multi_label and numbered and not (not one and _are_marks(batch, numbered)):
        return LabelColumns([one, *numbered] if one else numbered, False)
    if len(names := _matches(free, wanted)) > 1:
        return LabelColumns(names, _are_marks(batch, names))
    if not is_multi_label or hint.named:
        return None
    if one:
        return LabelColumns([one], False)
    return LabelColumns(names, True) if len(names := mark_columns(batch, besides)) > 1 else None


def mark_columns(batch: Batch, besides: Sequence[str]) -> list[str]:
    free = [name for name in batch.names if name not in besides]
    return [name for name in free if _are_marks(batch, [name]) and any(batch.strings(name))]


def _stem(name: str) -> str | None:
    """`Tag 2` has the stem `tag`, and so has a second column `Tag`, which a reader calls `Tag (2)`."""
    return match[1] if (match := _NUMBERED.fullmatch(plain_name(name))) else None


def _matches(names: list[str], wanted: str) -> list[str]:
    if "*" in wanted and not first_match(names, [wanted]):
        patterns = wanted.casefold().split(",")
        return [name for name in names if any(fnmatch.fnmatch(name.casefold(), each) for each in patterns)]
    return all_matches(names, wanted)


@lru_cache(maxsize=1024)
def _plain_mark(cell: str) -> str:
    """A spreadsheet may write 1 as 1.0, as 1,00 or as 1E+00."""
    try:
        return f"{float(cell.replace(',', '.')):g}"
    except ValueError:
        return cell.strip().casefold()


def _are_marks(batch: Batch, names: list[str]) -> bool:
    """A column with a few other cells counts too, so that those are refused and not taken for labels."""
    for name in names:
        cells = [_plain_mark(cell) for cell in batch.strings(name) if cell.strip() and cell != name]
        if sum(cell not in _MARKS for cell in cells) > _MOST_MISTYPED * len(cells):
            return False
    return True
