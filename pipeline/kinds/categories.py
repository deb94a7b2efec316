"""The canonical form of a category, which is the same however a program has spelled it.

Stored models depend on every rule here, so a change needs a new FIELDS_VERSION.
"""

import re
from decimal import Decimal

from chunkwise.pipeline.kinds.batches import SPREADSHEET_ERRORS

BOOLEANS = {"true": "1", "false": "0"}  # SQLite and MySQL have only the numbers.
# pandas reads these words as NaN, so they must mean what an empty cell means.
_MISSING = {"na", "n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"}
_MISSING |= {error.casefold() for error in SPREADSHEET_ERRORS}
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?")
_MOMENT = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[t ]([0-9:.]+)")
_LONGEST_NUMBER = 100


def canonical(cell: str) -> str:
    """`Basic` gives `basic`. `01`, `1.0` and `TRUE` give `1`. `None` and `NA` give an empty cell."""
    word = cell.casefold()
    if word in _MISSING:
        return ""
    if len(word) <= _LONGEST_NUMBER and _NUMBER.fullmatch(word):
        digits = f"{Decimal(word):f}"
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    if moment := _MOMENT.fullmatch(word):  # Spreadsheets and pandas give a date its midnight.
        day, time = moment.groups()
        return f"{day} {time}" if time.strip("0:.") else day
    return BOOLEANS.get(word, word)
