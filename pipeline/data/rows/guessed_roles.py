"""What one column of a table is, judged by its name and its cells."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from chunkwise.pipeline.data.rows.column_sample import SampledColumn
from chunkwise.pipeline.kinds.batches import TEXT, plain_name
from chunkwise.pipeline.kinds.categories import BOOLEANS, canonical
from chunkwise.pipeline.kinds.column_contents import are_dates, are_parts, are_phrases
from chunkwise.pipeline.kinds.dates import date_orders
from chunkwise.pipeline.kinds.numbers import is_number
from chunkwise.pipeline.kinds.table import CATEGORIES, DATES, NUMBERS, is_blank

AN_ID = "it is an id or a name, as few rows share a value"
MOST_BLANKS = 8  # words that stand for no value, in one column
_SPREAD = 200
_FITTING_SHARE = 0.9  # of the different values
_FEW_VALUES = 10  # With no more numbers than this, a word among them makes a column of categories.
_UNIQUE_SHARE = 0.9  # of the rows
_FEWEST_ROWS_OF_AN_ID = 10
_LONG_DIGITS = 8
# A name that ends in one of these words is that of a code. `number of calls` is not.
_CODE_WORDS = {"id", "idx", "uuid", "key", "code", "no", "nr", "number", "#", "sku", "phone"}
_POSTCODE = re.compile(r"zip(?:code)?\d*|postal(?:code)?|postcode|plz|pincode")
_TIME_WORDS = {"date", "time", "timestamp", "datetime", "ts", "at", "created", "updated"}
_TIME_WORDS |= {"first", "last", "start", "end", "since", "until", "login", "seen"}
_AMOUNT_WORDS = {"amount", "balance", "budget", "bytes", "cost", "income", "price", "revenue", "salary"}
_AMOUNT_WORDS |= {"sales", "size", "sum", "total", "turnover", "value", "volume"}
_PERSON_WORDS = {"name", "surname", "address", "email", "mail"}
_TELLING_ROWS, _DOUBT_ROWS, _LEAST_LIFT, _STANDARD_ERRORS = 5000, 5, 0.1, 6
_WORD = re.compile(r"[^\W\d_]{2,}")
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=I[Dd]$)|[.:]")
_WHOLE = re.compile(r"\+?([0-9]+)(?:\.0)?")
_FLOAT = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_TIMESTAMP = re.compile(r"[12]?[0-9]{9}(?:[0-9]{3}|\.[0-9]+)?")
_LETTERED_CODE = re.compile(r"[A-Za-z]+[- ]?[0-9]+")


class Guess(NamedTuple):
    role: str | None  # None if the column is left out
    reason: str = ""  # for leaving it out


def guessed_role(column: SampledColumn, is_whole: bool) -> Guess:
    """Unless the sample `is_whole`, a column that never varies in it may vary further down."""
    forms = set(map(canonical, column.spread(_SPREAD)))
    if is_whole and not forms:
        return Guess(None, "it is empty")
    if is_whole and len(forms) == 1 and column.counts.total() == len(column.cells):
        return Guess(None, "it has only one value")
    if not forms:
        return Guess(CATEGORIES)
    if forms - {"train", "training"} and are_parts(forms):
        return Guess(None, "it names the parts of a split")
    if _looks_like_dates(column) and _mostly_fits(column, DATES):
        return Guess(DATES)
    if _mostly_fits(column, NUMBERS) and not _are_codes(column):
        return Guess(NUMBERS)
    if are_phrases(column.name, column.spread(_SPREAD), column.counts):
        return Guess(TEXT)
    if _is_id(column):
        return Guess(None, AN_ID)
    return Guess(CATEGORIES)


def has_telling_words(column: SampledColumn, labels: Sequence[str]) -> bool:
    """Tell whether cells that seem to be names share words which go with the label, as a bank's payees do.
    The names of people stay out of a model."""
    if _is_named_as_code(column.name) or not _PERSON_WORDS.isdisjoint(_words(column.name)):
        return False
    bags = [set(_WORD.findall(cell.lower())) for cell in column.cells[:_TELLING_ROWS]]
    labels = labels[: len(bags)]
    if sum(map(len, bags)) < 2 * len(bags):
        return False
    everywhere, totals = Counter(word for bag in bags for word in bag), Counter(labels)
    together = Counter((word, label) for bag, label in zip(bags, labels, strict=True) for word in bag)

    def lift(word: str, label: str) -> float:
        """Return how much likelier the other rows with this word make the label, from 0 to 1."""
        others, share = everywhere[word] - 1, totals[label] / len(labels)
        return (together[word, label] - 1 - others * share) / ((others + _DOUBT_ROWS) * max(1 - share, 0.01))

    lifts = [sum(lift(word, label) for word in sorted(bag)) for bag, label in zip(bags, labels, strict=True)]
    mean, error = statistics.fmean(lifts), statistics.pstdev(lifts) / math.sqrt(len(lifts))
    return mean > max(_LEAST_LIFT, _STANDARD_ERRORS * error)


def strays(column: SampledColumn, role: str, blanks: Collection[str] = ()) -> list[str]:
    """Return the values that do not fit the role."""
    if role not in _FITS:
        return []
    return [cell for cell in column.values if not (_FITS[role](cell) or is_blank(cell, blanks))]


def are_blanks(cells: Collection[str]) -> bool:
    """Tell whether these strays only say that there is no value, as `unknown` and `-` do. `<5` says more."""
    words = {cell.lower() for cell in cells}
    return len(words) <= MOST_BLANKS and not any(re.search(r"[^\D0]", word) for word in words)


def _fits_a_number(cell: str) -> bool:
    return bool(_FLOAT.fullmatch(cell)) or cell.lower() in BOOLEANS or is_number(cell)


_FITS: dict[str, Callable[[str], object]] = {NUMBERS: _fits_a_number, DATES: date_orders}


def _mostly_fits(column: SampledColumn, role: str) -> bool:
    """A few strays that are no blanks are mistakes, which reading will name."""
    spread = column.spread(_SPREAD)
    if 2 * sum(bool(_FITS[role](cell)) for cell in spread) < len(spread):
        return False
    found = strays(column, role)
    fitting = len(column.values) - len(found)
    if not found or fitting <= _FEW_VALUES:
        return not found
    if any(map(_LETTERED_CODE.fullmatch, found)) or (role == NUMBERS and _is_named_as_code(column.name)):
        return False
    return are_blanks(found) or fitting >= _FITTING_SHARE * len(column.values)


def _looks_like_dates(column: SampledColumn) -> bool:
    with_digits = [cell.removesuffix(".0") for cell in column.spread(_SPREAD) if re.search(r"[1-9]", cell)]
    if not with_digits or _is_named_as_code(column.name):
        return False
    is_named = not _TIME_WORDS.isdisjoint(_words(column.name))
    return are_dates(with_digits) or (is_named and all(map(_TIMESTAMP.fullmatch, with_digits)))


def _are_codes(column: SampledColumn) -> bool:
    """Tell whole numbers that name something from those that count something."""
    numbers = [cell for cell in column.values if _fits_a_number(cell)]
    digits = [found[1] for found in map(_WHOLE.fullmatch, numbers) if found]
    if len(digits) < len(numbers):
        return False
    if _is_named_as_code(column.name) or any(len(each) > 1 and each.startswith("0") for each in digits):
        return True
    if not _AMOUNT_WORDS.isdisjoint(_words(column.name)):
        return False
    lengths = set(map(len, digits))
    if len(lengths) == 1 and min(lengths) >= _LONG_DIGITS:
        return True
    # Amounts that lie this close together would repeat.
    is_dense = int(max(digits, key=int)) - int(min(digits, key=int)) < 2 * len(digits)
    ends_in_id = column.name.lower().endswith("id") and len(lengths) == 1  # as customerid does
    return min(lengths) > 15 or ((is_dense or ends_in_id) and _is_id(column))


def _is_id(column: SampledColumn) -> bool:
    """Where most rows have no value, having one may tell something."""
    filled, values = column.counts.total(), len(column.counts)
    if filled < 0.9 * len(column.cells):
        return False
    if _is_named_as_code(column.name):
        return values > filled / 2
    return filled >= _FEWEST_ROWS_OF_AN_ID and values > _UNIQUE_SHARE * filled


def _is_named_as_code(name: str) -> bool:
    words = _words(name) or ["index"]  # pandas gives its index no name.
    if words == ["index"] or words[0] in ("unnamed", "id") or any(map(_POSTCODE.fullmatch, words)):
        return True
    return words[-1] in _CODE_WORDS


def _words(name: str) -> list[str]:
    return plain_name(_BETWEEN_WORDS.sub(" ", name)).split()
