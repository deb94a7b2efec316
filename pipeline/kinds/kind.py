"""Whatever differs between texts, tables and images is asked of an InputKind."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import IMAGE, TABLE, TEXT, Batch, first_match, given_batches
from chunkwise.pipeline.kinds.packed import Input, Inputs

# The class of each kind. It is imported only when it is needed, so that a model loads quickly.
KINDS = {TEXT: "text:TextInput", TABLE: "table:TableInput", IMAGE: "image:ImageInput"}

Slot = tuple[str, str]  # a role in Columns, and the name of one column where the role has several


class Columns(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The names of the columns that a model reads, by their role. Several are joined by commas."""

    text: str | None = None
    image: str | None = None
    numbers: str | None = None
    categories: str | None = None
    dates: str | None = None
    features: str | None = None  # LIBSVM's index:value pairs
    label: str
    decimal_comma: bool = False  # whether the training rows wrote their numbers with one
    day_first: bool | None = None  # whether they wrote a date's day before its month, if they showed that
    blanks: tuple[str, ...] = ()  # the words that they had in place of a number or a date, such as "unknown"
    with_years: tuple[str, ...] = ()  # the dates whose year is an input too

    def by_role(self) -> dict[str, str]:
        return {
            role: names for role, names in structs.asdict(self).items() if names and isinstance(names, str)
        }

    @property
    def kind(self) -> "InputKind":
        is_table = self.numbers or self.categories or self.dates or self.features
        name = IMAGE if self.image else TABLE if is_table else TEXT
        kind: type[InputKind] = resolve_name(f"{__package__}.{KINDS[name]}")
        return kind.of(self)


class ColumnHint(NamedTuple):
    named: str | None = None  # The user named it, so the file must have it.
    usual: str | None = None  # An earlier file or the model used it, so it is preferred.


class InputKind(ABC):
    """One kind of input, with the names of the columns that hold it."""

    name: ClassVar[str]
    batch_kinds: ClassVar[set[str]]  # the kinds of batch that can hold it
    request_field: ClassVar[str] = "rows"  # the simplest field of a request in which it can be sent
    request_column: ClassVar[str]  # the column that a lone cell of a request stands for
    cell_type: ClassVar[str] = "string"  # in MLflow's signature
    # Without --model, a run takes the first of these that can be had. The last needs no encoder.
    default_models: ClassVar[tuple[str, ...]] = ("linear",)
    default_metric: ClassVar[str] = "accuracy"
    rows_at_once: ClassVar[int] = 2048  # in prediction
    is_plain_text: ClassVar[bool] = False
    is_printable: ClassVar[bool] = True  # whether it can be written into a cell of a table
    may_be_log: ClassVar[bool] = False  # In a log, two equal rows are two events, not duplicates.

    @classmethod
    @abstractmethod
    def of(cls, columns: Columns) -> Self: ...

    @abstractmethod
    def columns(self, label: str) -> Columns: ...

    @property
    @abstractmethod
    def slots(self) -> list[Slot]:
        """Return the parts of one packed input, which has tabs between them. A text comes last."""

    @abstractmethod
    def find_columns(
        self, batch: Batch, text: str | None, label: ColumnHint, besides: Sequence[str]
    ) -> tuple[Self, str]:
        """Find the input's columns and the label's in a file. `text` is the value of --text-column."""

    def find_inputs(self, batch: Batch, text: str | None, label: str) -> Self:
        """Find the input's columns in a file that may lack labels."""
        return self

    @abstractmethod
    def read(self, batch: Batch) -> Inputs: ...

    def read_given(self, batch: Batch) -> Inputs:
        """Read rows that a program gave. Unlike in a file, no column is guessed."""
        return self.read(batch)

    @abstractmethod
    def from_python(self, values: Any) -> Iterator[Inputs]:
        """Check and pack what a caller gave to `predict`."""

    @abstractmethod
    def from_request(self, data: Any) -> Any:
        """Turn what MLflow passes to a served model into what `from_python` takes."""

    def decoded(self, batch: Batch) -> Batch:
        """Undo what the rows of a request needed to travel as JSON."""
        return batch

    def blank(self) -> Inputs:
        """Return one input that says nothing."""
        return Inputs.of(["\t" * (len(self.slots) - 1)])

    @abstractmethod
    def keys(self, inputs: Inputs) -> Array:
        """Return each row's 64-bit key. Registered versions store keys, so they must never change."""

    @abstractmethod
    def measure(self, batch: Batch, inputs: Inputs) -> dict[str, Array]:
        """Return these rows' part of the index: their `keys`, `lengths` and `characters` at least."""

    def default_split(self, batch: Batch) -> str:
        return "key"

    def rows_without_input(self, batch: Batch) -> set[int]:
        return set()

    def is_header(self, batch: Batch, row: int) -> bool:
        """Tell whether the row repeats the header, as happens when exports are joined end to end."""
        return all(cells[row] == name for name, cells in batch.columns.items())

    def captions(self, batch: Batch) -> list[str]:
        """Return what a person would recognise each row by, such as its text or its file and line."""
        return list(map(batch.place, range(len(batch))))

    def as_text(self, row: bytes) -> str:
        """Return the row as the report shows it, or "" if it is not shown as text."""
        return ""

    def as_cells(self, row: bytes) -> dict[str, str]:
        """Return a table's row by the names of its columns."""
        return {}

    def as_thumbnail(self, row: bytes) -> str:
        """Return a small PNG file in base 64 for the report, or "" if the row is no image."""
        return ""

    def require(self, batch: Batch) -> None:
        if batch.kind not in self.batch_kinds:
            raise InputError(f"{batch.file} gives {batch.kind}s, where {self.name}s are needed.")

    def is_comparable_to(self, other: "InputKind") -> bool:
        return bool(self.batch_kinds & other.batch_kinds)

    def lacks(self, other: "InputKind") -> list[str]:
        """Return the columns that only the other reads."""
        by_role = other.columns("").by_role()
        return [name or by_role[role] for role, name in other.slots if self._place_of((role, name)) is None]

    def reads_the_same_as(self, other: "InputKind") -> bool:
        return not self.lacks(other) and not other.lacks(self)

    def _place_of(self, slot: Slot) -> int | None:
        """A column's name may be spelled in another case."""
        role, own = slot[0], self.slots
        if slot in own:
            return own.index(slot)
        found = first_match([name for its_role, name in own if its_role == role], [slot[1]])
        return own.index((role, found)) if found else None

    @property
    def column_names(self) -> list[str]:
        """Return the columns that a caller has to send."""
        text = self.columns("").text
        return [name or role for role, name in self.slots if role != TEXT] + (text.split(",") if text else [])

    @property
    def fields(self) -> int:
        """Count the columns whose cells a person could name, and which trees can take."""
        return 0

    @property
    def has_text(self) -> bool:
        return self.slots[-1][0] == TEXT

    @property
    def is_pair(self) -> bool:
        """Tell whether it is two texts, whose relation may be what the label is about."""
        return False

    @property
    def encoder_input(self) -> str | None:
        """Return what a pretrained encoder can read of it: TEXT, IMAGE or nothing."""
        role = self.slots[-1][0]
        return role if role in (TEXT, IMAGE) else None

    def for_encoder(self, rows: Inputs) -> Inputs:
        return self.narrowed(rows, self.slots[-1:])

    def texts(self, rows: Inputs) -> Inputs:
        return self.narrowed(rows, [(TEXT, "")])

    def cells_by_column(self, rows: Inputs) -> Iterator[tuple[str, str, Sequence[str]]]:
        """Give the role, the name and the cells of each column."""
        slots = self.slots
        cells = [cell for row in rows.strings() for cell in row.split("\t", len(slots) - 1)]
        for at, (role, name) in enumerate(slots):
            yield role, name, cells[at :: len(slots)]

    def narrowed(self, rows: Inputs, slots: list[Slot]) -> Inputs:
        """Keep only these parts of each row."""
        if slots == (own := self.slots):
            return rows
        places = [place for slot in slots if (place := self._place_of(slot)) is not None]
        assert len(places) == len(slots)
        cells = (row.split(b"\t", len(own) - 1) for row in rows)
        return Inputs.join([b"\t".join([each[place] for place in places]) for each in cells])

    def _packed(self, values: Any, convert: Callable[[Any], Input]) -> Iterator[Inputs]:
        if hasattr(values, "columns") and len(values.columns) == 1:
            values = values[values.columns[0]]
        elif hasattr(values, "columns"):
            return map(self.read_given, given_batches(values))
        # Iterating over any of these would answer for each letter, or for each column's name.
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise InputError("Give a list of texts, images or rows, not a single one: predict([text]).")
        first = list(itertools.islice(rest := iter(values), 1))
        if first and isinstance(first[0], Mapping):
            return map(self.read_given, given_batches(itertools.chain(first, rest)))
        cells = map(convert, itertools.chain(first, rest))
        return map(Inputs.of, iter(lambda: list(itertools.islice(cells, self.rows_at_once)), []))
