"""Tables that name image files, and give each its label."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.local_files import is_clutter
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.layout import Placed, words_of
from chunkwise.pipeline.kinds.batches import IMAGE, Batch, first_match, plain_name
from chunkwise.pipeline.kinds.column_contents import PART_WORDS, file_endings
from chunkwise.pipeline.kinds.column_roles import (
    TEXT_NAMES,
    field_columns,
    label_by_content,
    named_label,
    prose_columns,
)
from chunkwise.pipeline.kinds.image import IMAGE_SUFFIXES
from chunkwise.pipeline.kinds.kind import ColumnHint

_SAMPLE = 20
_OWN_NAMES = ("file", IMAGE, "label")  # Every row of an image has these columns.
Parts = tuple[str, ...]


class ImageFinder:
    """Finds the image that a cell names, though the cell may lack its first folders or its ending."""

    def __init__(self, images: list[Member], reading: Reading, has_label_folders: bool) -> None:
        self._reading, self._has_label_folders = reading, has_label_folders
        self._label: str | None = None  # The first table with labels settles their column.
        self._by_stem = defaultdict(list)
        for image in images:
            self._by_stem[PurePosixPath(image.path[-1]).stem].append(image)

    def listed(self, table: Placed, batches: Iterator[Batch]) -> list[Placed]:
        """Return nothing if the file is no table of these images, or lacks the labels that are needed."""
        try:
            first = next(batches, None)
        except InputError:
            return []
        if not first or not (column := self._image_column(first)):
            return []
        if not (label := self._label_column(first, column)) and self._reading.needs_labels:
            return []
        files = []
        for batch in itertools.chain([first], batches):
            batch.refuse_short_rows()
            labels = batch.strings(label) if label else [""] * len(batch)
            others = [name for name in batch.names if plain_name(name) not in _OWN_NAMES]
            for row, (cell, own) in enumerate(zip(batch.strings(column), labels, strict=True)):
                is_stale = self._has_label_folders and not self._matches(cell)  # The folders lose nothing.
                if (cell.strip() or own.strip()) and not is_stale:
                    image = self._named(cell, table.member, batch.place(row))
                    cells = {name: batch.columns[name][row] for name in others if name != label}
                    files.append(Placed(image, table.is_test, own if label else None, cells))
        return files

    def _label_column(self, batch: Batch, images: str) -> str | None:
        if self._label:
            return first_match(batch.names, [self._label])
        flag = self._reading.label_flag()
        if flag and not flag.isdecimal() and not first_match(batch.names, [flag]):
            return None
        self._label = named_label(batch, ColumnHint(flag), [images])
        may_guess = self._reading.needs_labels and not self._has_label_folders
        if not self._label and may_guess and field_columns(batch, [images]):
            self._label = label_by_content(batch, [images])
        return self._label

    def _image_column(self, batch: Batch) -> str | None:
        """The labels `0` and `1` fit the images `0.png` and `1.png` too, but they are fewer than the rows."""
        fits = {name: list(filter(self._matches, batch.strings(name))) for name in batch.names}
        best = max(fits, key=lambda name: len(set(fits[name])))
        return best if len(set(fits[best])) > len(batch) / 4 else None

    def _matches(self, cell: str) -> list[Member]:
        if not (parts := parts_of(cell)):
            return []
        name, found = parts[-1], []
        stem = PurePosixPath(name).stem if name.lower().endswith(IMAGE_SUFFIXES) else name
        for image in self._by_stem.get(stem, []):
            folders = zip(image.path[-2::-1], parts[-2::-1], strict=False)
            if name in (stem, image.path[-1]) and all(ours == theirs for ours, theirs in folders):
                found.append(image)
        return found

    def _named(self, cell: str, table: Member, place: str) -> Member:
        if not (found := self._matches(cell)):
            raise InputError(f"{place}: there is no image {cell!r}. Add it, or remove the row.")
        folder = (*table.path[:-1], *parts_of(cell)[:-1])
        side = words_of("/".join(table.path)) & PART_WORDS or {"train"}
        as_written = [image for image in found if image.path[:-1] == folder]
        on_its_side = [image for image in found if side & words_of("/".join(image.path[:-1]))]
        for only in (found, as_written, on_its_side):
            if len(only) == 1:
                return only[0]
        raise InputError(
            f"{place}: {cell!r} fits both {found[0].shown} and {found[1].shown}. Add its folder."
        )


def parts_of(cell: str) -> Parts:
    return tuple(part for part in re.split(r"[/\\]", cell.strip()) if part and not is_clutter(part))


def wants_other_columns(reading: Reading) -> bool:
    """Tell whether the flags name a table's text, numbers or categories as the input."""
    return bool(reading.form.text_column or getattr(reading.form, "asks_for_table", False))


def may_list_images(table: Path, reading: Reading) -> bool:
    """Look at the flags, the model's columns and the first bytes, which spares most tables a reading."""
    is_for_other_model = reading.known_names and IMAGE not in reading.known_names
    if wants_other_columns(reading) or is_for_other_model or not table.is_file():
        return False
    with table.open("rb") as file:
        head = file.read(1 << 14).lower().replace(b"\0", b"")
    return any(suffix.encode() in head for suffix in IMAGE_SUFFIXES)


def images_on_disk(table: Path, batches: Iterator[Batch]) -> dict[Parts, Path]:
    """Return the files that a table names, by their paths in it. A table of texts gives none."""
    if not (first := next(batches, None)):
        return {}
    columns = [name for name in first.names if file_endings(first.strings(name)) & set(IMAGE_SUFFIXES)]
    others = [name for name in first.names if name not in columns]
    if len(columns) != 1 or first_match(others, TEXT_NAMES) or prose_columns(first, columns):
        return {}
    folder, found = _folder_of(first.strings(columns[0])[:_SAMPLE], table), dict[Parts, Path]()
    for batch in itertools.chain([first], batches):
        for row, cell in enumerate(batch.strings(columns[0])):
            if (path := _located(cell, folder)) and found.setdefault(parts_of(cell), path) != path:
                raise InputError(
                    f"{batch.place(row)}: {cell!r} is too like another path. Write both in full."
                )
    return found


def _folder_of(cells: list[str], table: Path) -> Path:
    """Return the folder from which the paths start: the table's own, or else one next to the table."""
    own = table.absolute().parent
    folders = [own, own / table.name.partition(".")[0], *sorted(own.glob("*/")), own.parent]
    return max(folders, key=lambda folder: sum(bool(_located(cell, folder)) for cell in cells))


def _located(cell: str, folder: Path) -> Path | None:
    path = folder / cell.strip().replace("\\", "/")
    return path if path.suffix.lower() in IMAGE_SUFFIXES and os.path.isfile(path) else None  # noqa: PTH113
