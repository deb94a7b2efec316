"""From the cells of a label column to each row's label, or its several labels."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.formats.plain_lines import FASTTEXT_LABEL
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.labels import (
    MOST_LABELS,
    MOST_LABELS_A_ROW,
    SEPARATORS,
    clean_label,
    written_list,
)
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.kinds.batches import SPREADSHEET_ERRORS, Batch, LabelSet, cell_text
from chunkwise.pipeline.targets.label_arrays import JOINER, Label, each_name
from chunkwise.pipeline.targets.several_labels import LabelLists, SeveralLabels
from chunkwise.pipeline.targets.target import OneLabel, Target

UNLABELLED, DROPPED = "", "\0dropped by the map"
SEVERAL_LABELS_ADVICE = (
    ", and a row has one. Pass --multi-label, or --combined-labels to make each combination a label of "
    "its own."
)
_NEVER = "(?!)"
_MOST_DISTINCT_CELLS = 1_000_000
_HOPELESS = 20 * MOST_LABELS  # So many labels are sure to be refused, so no more are looked at.
_PIECE = re.compile(r"[^|#;,\n]+")


class SeveralLabelsError(InputError):
    """The format leaves no doubt that a row has several labels, so the source can be read again as such."""

    def __init__(self, finding: str, advice: str = "") -> None:
        super().__init__(finding + advice)
        self.finding = finding

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.finding, str(self).removeprefix(self.finding))


class CellReader:
    def __init__(self, settings: DataSettings, label_map: LabelMap) -> None:
        self.met: set[str] = set()  # the labels as the source spells them
        self.columns: set[tuple[str, int]] = set()  # the labels in each of several columns of names
        self.known: set[str] = set()  # A model's labels are never split.
        self._whole: set[str] = set()  # Nor are those of an earlier source, or of a list.
        self._settings, self.label_map = settings, label_map
        self._pattern = re.escape(given) if (given := settings.label_separator) else None

    @property
    def judges_whole_files(self) -> bool:
        """If so, all rows decide which columns hold the labels, and what separates them."""
        return bool(self._settings.multi_label)

    @property
    def needs_separator(self) -> bool:
        return bool(self._settings.multi_label) and not self._settings.label_separator

    def choose_separator(self, cells: Iterable[Any]) -> None:
        """One choice holds for a whole source, so that `Food, drink` is one label where `|` joins labels."""
        texts, listed_labels = set[str](), set[str]()
        pieces = set[str]()
        for cell in cells:
            if isinstance(cell, list):
                listed_labels.update(map(cell_text, cell[:_HOPELESS]))
            elif len(texts) < _MOST_DISTINCT_CELLS and (text := cell_text(cell).strip()) not in texts:
                texts.add(text)
                pieces.update(_PIECE.findall(text[:_HOPELESS]))
            if len(pieces) + len(listed_labels) > _HOPELESS and not self.label_map.new_names:
                break  # There are too many labels, whatever separates them.
        lists = {text: items for text in texts if (items := written_list(text, 0)) is not None}
        listed_labels.update(*lists.values())
        plain = texts - lists.keys() - self.known - self.met - listed_labels
        used = [pattern for pattern in SEPARATORS.values() if any(re.search(pattern, text) for text in plain)]
        chosen = [each for each in used[:1] if each == SEPARATORS[JOINER] or not listed_labels]
        labels = {part.strip() for text in plain for part in re.split("".join(chosen) or _NEVER, text)}
        labels |= listed_labels | self.met | self.known
        # People who type the cells mix separators. That shows where the parts are labels of their own.
        chosen += [
            pattern
            for pattern in used
            if any(
                parts[1:] and labels.issuperset(map(str.strip, parts)) for parts in _split(pattern, labels)
            )
        ]
        self._pattern, self._whole = "|".join(chosen) or None, self.met | listed_labels

    def labels(self, batch: Batch, name: str) -> list[Label]:
        """A row's entry is UNLABELLED or DROPPED if it has no label to learn."""
        cells = batch.columns[name]
        if set(map(type, cells)) != {str}:
            cells = [_hashable(cell, batch, row, name) for row, cell in enumerate(cells)]
        found: dict[Label, Label] = {}
        for cell in dict.fromkeys(cells):
            found[cell] = self._label(cell, lambda cell=cell: batch.place(cells.index(cell)))  # type: ignore[misc]
        return [found[cell] for cell in cells]

    def note_columns(self, batch: Batch, names: Sequence[str]) -> None:
        for number, name in enumerate(names):
            cells = set(batch.strings(name)) if name in batch.columns else ()
            self.columns |= {(self.label_map(clean_label(cell)), number) for cell in cells}

    def of_header(self, name: str) -> Label:
        """Return what a row that repeats the header gives."""
        return tuple(sorted(set(map(str.strip, self._names(name))))) if self._settings.multi_label else name

    def _label(self, cell: Label, place: Callable[[], str]) -> Label:
        written = [] if cell in SPREADSHEET_ERRORS else map(clean_label, self._names(cell)[:_HOPELESS])
        names = list(dict.fromkeys(name for name in written if name and name not in SPREADSHEET_ERRORS))
        self.met.update(names)
        kept = tuple(sorted(set(filter(None, map(self.label_map, names)))))
        settings, has_none = self._settings, cell == ()
        if settings.multi_label:
            if len(kept) > MOST_LABELS_A_ROW:
                raise InputError(
                    f"{place()}: a row may have at most {MOST_LABELS_A_ROW} labels. Check --label-column."
                )
            if kept or has_none or settings.keep_unlabelled:
                return kept
        elif len(kept) > 1 and not settings.combined_labels:
            finding = f"{place()}: {listed(kept)} are several labels"
            if isinstance(cell, str) and not re.search("[\"']", cell):  # [0, 18] may well be a range.
                raise InputError(finding + SEVERAL_LABELS_ADVICE)
            raise SeveralLabelsError(finding, SEVERAL_LABELS_ADVICE)
        elif has_none and settings.multi_label is None and not settings.combined_labels:
            raise SeveralLabelsError(f"{place()}: none of the labels applies", ". Pass --multi-label.")
        elif kept:
            return JOINER.join(kept)
        return DROPPED if names else UNLABELLED

    def _names(self, cell: Label) -> Sequence[str]:
        if not isinstance(cell, str):
            return cell
        if self._settings.combined_labels or cell.strip() in self.known or cell.strip() in self._whole:
            return [cell]
        if not self._settings.multi_label:
            return [] if cell.strip() == "[]" else written_list(cell.strip()) or [cell]
        if (items := written_list(cell.strip(), 0)) is not None:
            return items
        if cell.lstrip().startswith("__label__"):
            return cell.split("__label__")
        return re.split(self._pattern or _NEVER, cell)


def distinct_labels(labels: Iterable[Label]) -> set[str]:
    return set(each_name(set(labels)))


def target_for(settings: DataSettings) -> OneLabel | SeveralLabels:
    """Return the target that the cells are read for. The rows may yet turn out to be paths."""
    return SeveralLabels() if settings.multi_label else OneLabel()


def read_as(target: Target, settings: DataSettings) -> DataSettings:
    """Let the rows have lists of labels if this target does, unless the settings forbid that."""
    is_open = settings.multi_label is None and not settings.combined_labels
    return replace(settings, multi_label=True) if is_open and isinstance(target, LabelLists) else settings


def predicted_labels(batch: Batch, name: str, settings: DataSettings, label_map: LabelMap) -> list[Label]:
    """Read another system's answers. Where one label is wanted, the first of a list counts. Where several
    are, an empty cell says that none applies."""
    if not settings.multi_label:
        cells = zip(batch.columns[name], batch.strings(name), strict=True)
        firsts = (cell[0] if isinstance(cell, list) and cell else text for cell, text in cells)
        return [label_map(clean_label(FASTTEXT_LABEL.sub(r"\1", str(label)))) for label in firsts]
    reader = CellReader(
        replace(settings, skip_unlabelled=False, keep_unlabelled=True, label_separator=None), label_map
    )
    reader.choose_separator(batch.columns[name])
    return reader.labels(batch, name)


def _split(pattern: str, labels: Iterable[str]) -> Iterator[list[str]]:
    return (re.split(pattern, label) for label in labels)


def _hashable(cell: Any, batch: Batch, row: int, name: str) -> Label:
    """The empty tuple stands for a row to which no label applies."""
    if isinstance(cell, list) and not any(isinstance(each, list | dict) for each in cell):
        return tuple(map(cell_text, cell)) if cell or isinstance(cell, LabelSet) else UNLABELLED
    if isinstance(cell, list | dict):
        raise InputError(
            f"{batch.place(row)}: {name!r} holds nested values, and not labels. Check --label-column, which "
            f"reaches a nested field as {name}.FIELD."
        )
    return cell_text(cell)
