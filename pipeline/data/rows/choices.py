"""What a reader has concluded from the rows so far. The readers of a source's pieces must all agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec, TypeVar

from chunkwise.pipeline.core.errors import ChunkwiseError, InputError
from chunkwise.pipeline.kinds.batches import Batch

P = ParamSpec("P")
R = TypeVar("R")


class NotInPiecesError(ChunkwiseError):
    """The source has to be read in one go. That either succeeds, or gives the user the right error."""


def in_a_piece(function: Callable[P, R]) -> Callable[P, R]:
    """A piece's error may be due to the cutting, and its line numbers are not those of the file."""

    @wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            return function(*arguments, **options)
        except InputError as error:
            raise NotInPiecesError(str(error)) from None

    return guarded


@dataclass
class Choices:
    columns: dict[tuple[str, bool], object] = field(default_factory=dict)  # by file, and whether it tests
    decimal_marks: set[str] = field(default_factory=set)  # shown or assumed
    day_orders: set[bool] = field(default_factory=set)

    def note(self, batch: Batch, columns: object, day_orders: Iterable[bool] = ()) -> None:
        """Call this after the batch's numbers have been read."""
        self.columns[batch.file, batch.is_test] = columns
        self.day_orders.update(day_orders)
        if mark := batch.decimal_mark:
            self.decimal_marks.update(mark.shown, mark.assumed[:1] if mark.assumed else ())

    def absorb(self, other: "Choices") -> None:
        self.decimal_marks |= other.decimal_marks
        self.day_orders |= other.day_orders
        if any(self.columns.setdefault(file, own) != own for file, own in other.columns.items()):
            raise NotInPiecesError("Its pieces suggest different columns.")
        if len(self.decimal_marks) > 1:
            raise NotInPiecesError("Its pieces suggest different decimal marks.")
        if len(self.day_orders) > 1:
            raise NotInPiecesError("Its pieces order the day and the month differently.")
