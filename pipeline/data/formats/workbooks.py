"""Workbooks of Excel and LibreOffice. A formula counts as the value that was saved with it."""

import re
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.grids import GridRow, find_grid, leading, likeliest_header, trimmed
from chunkwise.pipeline.kinds.batches import MOST_ROW_CHARACTERS, Batch, first_match, too_long

MOST_STRING_BYTES = 1 << 28
_STRINGS = "xl/sharedStrings.xml"
_STRING_CELL = re.compile(rb' t="s"[^<]*<v>(\d+)<')
_MOST_EXACT_NUMBER = 1 << 53


def read_workbook(member: Member, reading: Reading) -> Iterator[Batch]:
    try:
        kind = _checked_kind(member)
        with member.open() as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose_sheet(book, member, reading)
            reading.note(member.shown, format=kind, sheet=sheet)
            grid, rows = find_grid(_rows(book, sheet, member, reading), member.shown, "row", reading)
            yield from grid.batches(rows)
    except PasswordError:
        raise InputError(f"{member.shown} is protected by a password. Save it without one.") from None
    except CalamineError as error:
        raise InputError(
            f"{member.shown} is damaged, too large or no workbook ({error}). Save it again, or as CSV."
        ) from error


def _checked_kind(member: Member) -> str:
    """The library holds a whole sheet in memory, so what the file unpacks to is counted first."""
    if not member.head().startswith(b"PK"):
        return "xls"
    with member.open() as file, zipfile.ZipFile(file) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        member.expansion.add(sum(sizes.values()))
        if sizes.get(_STRINGS, 0) > MOST_STRING_BYTES:
            raise InputError(f"{member.shown} has over {MOST_STRING_BYTES >> 20} MB of text. Save it as CSV.")
        if _STRINGS in sizes:  # The file stores a text once, however many cells show it.
            lengths = dict(enumerate(map(len, archive.read(_STRINGS).split(b"</si>"))))
            for name in (name for name in sizes if name.startswith("xl/worksheets/")):
                cells = _STRING_CELL.finditer(archive.read(name))
                member.expansion.add(sum(lengths.get(int(cell[1][:10]), 0) for cell in cells))
    return "ods" if "content.xml" in sizes else "xlsx"


def _choose_sheet(book: CalamineWorkbook, member: Member, reading: Reading) -> str:
    sheets = {each.name: each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet}
    titles = ", ".join(map(repr, sheets))
    if not sheets:
        raise InputError(f"{member.shown} has no sheet of cells. Save its rows as xlsx or CSV.")
    if wanted := reading.form.sheet:
        if found := first_match(sheets, [wanted]):
            return found
        raise InputError(f"{member.shown} has no sheet {wanted!r}. Give --sheet one of: {titles}.")
    visible = [title for title, sheet in sheets.items() if sheet.visible == SheetVisibleEnum.Visible]
    if len(visible) == 1:
        return visible[0]
    tops = {
        title: [trimmed(row) for _, row, _ in leading(_rows(book, title, member, reading))]
        for title in visible
    }
    filled = [title for title, top in tops.items() if top]
    tables = [title for title in filled if likeliest_header([row for row in tops[title] if row], reading)[1]]
    if len(filled) < 2:
        return next(iter(filled or sheets))
    if len(tables) != 1:
        raise InputError(f"{member.shown} has several sheets. Give --sheet one of: {titles}.")
    reading.warn(
        f"Of the sheets of {member.shown}, only {tables[0]!r} is read. --sheet chooses among {titles}."
    )
    return tables[0]


def _rows(book: CalamineWorkbook, title: str, member: Member, reading: Reading) -> Iterator[GridRow]:
    sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    margin = [None] * (sheet.start[1] if sheet.start else 0)  # Columns are numbered from A.
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
        if number > (reading.form.skip_lines or 0):
            size = sum(len(cell) for cell in row if isinstance(cell, str))
            if size > MOST_ROW_CHARACTERS:
                raise too_long(f"{member.shown}, row {number}")
            is_filled = any(cell is not None for cell in row)
            yield number, [*margin, *map(_plain, row)] if is_filled else [], size


def _plain(cell: object) -> object:
    """A sheet has one type for all numbers and one for all dates. The label 1 must not become 1.0."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _MOST_EXACT_NUMBER:
        return int(cell)
    if isinstance(cell, date) and not isinstance(cell, datetime):
        return datetime.combine(cell, time())
    return cell.value if isinstance(cell, CellError) else cell
