"""Excel workbooks. A formula counts as the value that was saved with it."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.grids import GridRow, find_grid, leading, likeliest_header, trimmed
from chunkwise.pipeline.kinds.batches import MOST_ROW_CHARACTERS, Batch, first_match, too_long

MOST_STRING_BYTES = 1 << 28  # A workbook keeps its texts in one list, which has to be read whole.


def read_workbook(member: Member, reading: Reading) -> Iterator[Batch]:
    try:
        with member.open() as file:
            sizes = {entry.filename: entry.file_size for entry in zipfile.ZipFile(file).infolist()}
            member.expansion.add(sum(sizes.values()))
            if not any(name.startswith("xl/") for name in sizes):
                raise InputError(f"{member.shown} is not an xlsx workbook. Save it as xlsx or CSV.")
            if sizes.get("xl/sharedStrings.xml", 0) > MOST_STRING_BYTES:
                raise InputError(
                    f"{member.shown} has over {MOST_STRING_BYTES >> 20} MB of text. Save it as CSV."
                )
            with warnings.catch_warnings(action="ignore"):  # It warns of styles and extensions.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                sheet = _choose_sheet(book, member, reading)
                reading.note(member.shown, format="xlsx", sheet=sheet.title)
                grid, rows = find_grid(_rows(sheet, member, reading), member.shown, "row", reading)
                yield from grid.batches(rows)
    except InputError:
        raise
    # openpyxl has no kind of error of its own.
    except (KeyError, ValueError, SyntaxError, TypeError, IndexError, OSError) as error:
        raise InputError(f"{member.shown} is damaged ({error}). Save it again, or as CSV.") from error


def _choose_sheet(book: Any, member: Member, reading: Reading) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    titles = ", ".join(map(repr, sheets))
    if wanted := reading.form.sheet:
        if found := first_match(list(sheets), [wanted]):
            return sheets[found]
        raise InputError(f"{member.shown} has no sheet {wanted!r}. Give --sheet one of: {titles}.")
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    if len(visible) == 1:
        return visible[0]
    tops = {
        sheet.title: [trimmed(row) for _, row, _ in leading(_rows(sheet, member, reading))]
        for sheet in visible
    }
    filled = [title for title, top in tops.items() if top]
    tables = [title for title in filled if likeliest_header([row for row in tops[title] if row], reading)[1]]
    if len(filled) < 2:
        return sheets[filled[0]] if filled else book.worksheets[0]
    if len(tables) != 1:
        raise InputError(f"{member.shown} has several sheets. Give --sheet one of: {titles}.")
    reading.warn(
        f"Of the sheets of {member.shown}, only {tables[0]!r} is read. --sheet chooses among {titles}."
    )
    return sheets[tables[0]]


def _rows(sheet: Any, member: Member, reading: Reading) -> Iterator[GridRow]:
    sheet.reset_dimensions()  # Some programs record too small a size, which would silently lose cells.
    first = (reading.form.skip_lines or 0) + 1
    for number, row in enumerate(sheet.iter_rows(min_row=first, values_only=True), first):
        cells = [unescape(cell) if isinstance(cell, str) else cell for cell in row]
        size = sum(len(cell) for cell in cells if isinstance(cell, str))
        if size > MOST_ROW_CHARACTERS:
            raise too_long(f"{member.shown}, row {number}")
        member.expansion.add(size)  # The file stores a text once, however many cells show it.
        yield number, cells if any(cell is not None for cell in cells) else [], size
