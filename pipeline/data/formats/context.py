"""What the readers of one source share: the user's settings, their warnings, and how each file was read."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct, structs

from chunkwise.pipeline.data.formats.settings import FormSettings

_MOST_NOTES = 20  # a folder of a thousand files would say the same a thousand times


class FileForm(Struct, frozen=True, omit_defaults=True):
    """How one file was read. What does not apply to its format is None."""

    encoding: str | None = None
    format: str | None = None
    separator: str | None = None
    quotes: bool | None = None
    sheet: str | None = None
    header: bool | None = None
    quoting: str | None = None  # where it is not the usual one

    def __str__(self) -> str:
        words = [self.format, self.encoding]
        words += [self.sheet and f"sheet {self.sheet!r}", self.separator and f"separator {self.separator!r}"]
        words += ["no header" if self.header is False else "", "no quotes" if self.quotes is False else ""]
        return ", ".join(filter(None, [*words, self.quoting]))


class Vote(NamedTuple):
    """One annotator's answer to one task."""

    task: object  # the same for all of that task's votes
    place: str
    text: str
    annotator: str
    answer: tuple[str, ...]


@dataclass
class Reading:
    form: FormSettings = field(default_factory=FormSettings)
    # Column names that a header is likely to have. If labels are needed, the last is the label's.
    known_names: list[str] = field(default_factory=list)
    needs_labels: bool = True  # If False, a file may also hold one text on each line.
    prefers_test: bool = False  # If True, a file with a test part of its own gives only that.
    needs_cells: bool = True  # If False, a reader that packs the rows may give only the label column.
    warnings: list[str] = field(default_factory=list)
    files: dict[str, FileForm] = field(default_factory=dict)  # how the first few were read
    western_texts: int = 0  # the files of one text each that are not UTF-8, until they are warned of
    votes: list[Vote] | None = None  # If it is a list, the readers of labelling tools fill it.

    def warn(self, message: str) -> None:
        if message not in self.warnings and len(self.warnings) < _MOST_NOTES:
            self.warnings.append(message)

    def note(self, file: str, **how: str | bool | None) -> None:
        """Record how a file is read, in fields of FileForm."""
        if file in self.files or len(self.files) < _MOST_NOTES:
            self.files[file] = structs.replace(self.files.get(file, FileForm()), **how)

    def absorb(self, other: "Reading") -> None:
        """Add what the reading of a further piece of the source has found."""
        self.western_texts += other.western_texts
        for message in other.warnings:
            self.warn(message)
        for file, form in other.files.items():
            self.note(file, **{name: how for name, how in structs.asdict(form).items() if how is not None})

    def warn_of_western_texts(self, source: str) -> None:
        if count := self.western_texts:
            self.warn(f"{count:,} files of {source} are not UTF-8, and are read as Windows-1252.")
        self.western_texts = 0

    def form_of(self, file: str) -> FileForm:
        """Only the first few files are recorded, so the others are taken to be like them."""
        return self.files.get(file) or next(iter(self.files.values()), FileForm())

    def label_flag(self) -> str | None:
        """Return --label-column, which only the commands that read labels have."""
        return getattr(self.form, "label_column", None)

    def label_name(self) -> str | None:
        """Return the label's column as the user, the model or an earlier file has named it."""
        return self.label_flag() or (self.known_names[-1] if self.known_names and self.needs_labels else None)

    def expected_names(self) -> list[str]:
        return [
            part
            for name in (*self.form.named_columns(), *self.known_names)
            for part in (name, *name.split(","))
        ]
