"""JSON Lines: one object a line."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources.batches import Record

# Numbers keep their spelling, as they would in a CSV file. pandas writes a missing value as NaN.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: "", strict=False)


def read_json_lines(lines: Iterable[str], file: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = _DECODER.decode(line)
        except json.JSONDecodeError as error:
            raise _refusal(file, number, f"not valid JSON ({error.msg}, column {error.pos + 1})") from error
        except RecursionError:
            raise _refusal(file, number, "the JSON is nested too deeply") from None
        if not isinstance(row, dict):
            raise _refusal(file, number, "not a JSON object")
        yield Record(number, {name.strip(): _cell(value) for name, value in row.items()}, len(line), line)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else value


def _refusal(file: str, line: int, cause: str) -> InputError:
    return InputError(
        f'{file}, line {line}: {cause}. Each line must be one object, such as {{"text": "…", "label": "…"}}.'
    )
