"""What the readers of the labelling tools' exports have in common."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import ClassVar

from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.kinds.batches import Batch, LabelSet, first_match

LABEL = "label"
LabelCell = str | list[str] | None


class Export(ABC):
    """Turns the rows that one tool wrote into rows with a label. One instance reads a whole source."""

    tool: ClassVar[str]
    has_annotators: ClassVar = False  # If so, it adds their answers to the reading's `votes`.

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.left_out = Counter[str]()  # by the reason, which is worded to follow a number

    @classmethod
    @abstractmethod
    def matches(cls, first: Batch, is_json: bool, reading: Reading) -> bool:
        """Tell from a file's first batch whether this tool wrote it."""

    def survey(self, batches: Iterable[Batch]) -> None:  # noqa: B027
        """Look through all of the tool's files first, if a row's meaning depends on other rows."""

    @abstractmethod
    def labelled(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Convert one file. Unless the reading needs labels, every row must be kept."""


def verdict(applying: list[str], judged: int, labels: Collection[str]) -> LabelCell:
    """Make a label cell of answers with yes or no to `judged` of the source's `labels`."""
    if applying:
        return label_cell(applying)
    if not judged or judged < len(labels):  # One of the labels that nobody judged may apply.
        return None
    return f"not {next(iter(labels))}" if len(labels) == 1 else LabelSet()


def label_cell(labels: list[str]) -> str | list[str]:
    return labels[0] if len(labels) == 1 else labels or LabelSet()


def wants_other_column(first: Batch, reading: Reading, own: Collection[str]) -> bool:
    """Tell whether the user takes the label from a column that is not among the tool's `own`."""
    return first_match(first.names, [reading.label_name()]) not in (None, *own)


def with_label(batch: Batch, name: str, cells: list[LabelCell], used: Collection[str]) -> Batch:
    """Replace the `used` columns. If they stayed, a file that `split` wrote would be converted again."""
    columns = {each: old for each, old in batch.columns.items() if each == name or each not in used}
    types = {each: kind for each, kind in batch.types.items() if each != name}
    return replace(batch, columns=columns | {name: cells}, types=types)
