"""The rows inside a JSON file that is one object: an array, columns, or the parts of a split."""

from typing import Any, NamedTuple

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.layout import names_test_part, words_of
from chunkwise.pipeline.kinds.batches import RowCells, cell_text, first_match
from chunkwise.pipeline.kinds.column_contents import PART_WORDS
from chunkwise.pipeline.kinds.column_roles import TEXT_NAMES


class Part(NamedTuple):
    place: str
    rows: list[Any]
    is_test: bool = False


def parts_inside(whole: Any, file: str, reading: Reading) -> list[Part] | None:
    """Return None if the value is itself a row."""
    if not isinstance(whole, dict) or _is_row(whole):
        return None
    tables = {name: rows for name, each in whole.items() if (rows := _rows_of_part(each))}
    parts = [
        Part(f"{file}, {name}", rows, names_test_part(words_of(name)))
        for name, rows in tables.items()
        if words_of(name) & PART_WORDS
    ]
    unread = [name for name in tables if not words_of(name) & PART_WORDS]
    # A key such as `train_config` may stand beside the rows.
    if sum(len(part.rows) for part in parts) <= max((len(tables[name]) for name in unread), default=0):
        return None if (rows := _rows_inside(whole)) is None else [Part(file, rows)]
    if unread:
        reading.warn(f"{file}: not read, being neither a train nor a test part: {listed(unread)}.")
    tests = [part for part in parts if part.is_test]
    if len(tests) == len(parts):  # A test part alone is taken as the whole source.
        return [part._replace(is_test=False) for part in parts]
    if reading.prefers_test and tests:
        return tests
    # The columns are chosen by the first rows, and test rows may lack their labels.
    return sorted(parts, key=lambda part: part.is_test) if reading.needs_labels else parts


def _is_row(whole: RowCells) -> bool:
    results = cell_text(whole.get("annotations") or whole.get("completions"))
    is_label_studio_task = isinstance(whole.get("data"), dict) and '"result"' in results
    return is_label_studio_task or isinstance(whole.get(first_match(list(whole), TEXT_NAMES) or ""), str)


def _rows_of_part(part: Any) -> list[Any] | None:
    if isinstance(part, dict):
        return _rows_inside(part)
    return part if isinstance(part, list) and part and isinstance(part[0], list | dict) else None


def _rows_inside(whole: RowCells) -> list[Any] | None:
    values = list(whole.values())
    tables = [each for each in values if isinstance(each, list) and each and isinstance(each[0], dict)]
    if len(tables) == 1:
        return tables[0]
    match whole:
        case {"columns": list(names), "data": list(rows)} if all(isinstance(row, list) for row in rows):
            return [dict(zip(map(cell_text, names), row, strict=False)) for row in rows]  # from pandas
    if values and all(isinstance(each, dict) and each.keys() == values[0].keys() for each in values):
        if first_match(list(values[0]), TEXT_NAMES):  # rows by their ids
            return values
        # pandas writes each column as an object, with the rows' ids as its keys.
        return [{name: column[key] for name, column in whole.items()} for key in values[0]]
    if values and all(isinstance(each, list) and len(each) == len(values[0]) for each in values):
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    return None
