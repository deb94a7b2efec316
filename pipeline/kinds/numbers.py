"""Numbers as people write them: with a decimal comma, with thousands set apart, or with a currency."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import Batch, cell_text
from chunkwise.pipeline.kinds.column_contents import filled_strings

_CURRENCY = (
    r"[A-Z]{0,2}[$£¥¢¤\u0e3f\u20a0-\u20c0]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł|Kč"
)
_GAP = "[ '\u2019\u00a0\u2009\u202f]"
_WRITTEN = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+\u2212])?\s?(?P<before>{_CURRENCY})?\s?(?P<inner>[-\u2212])?"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,]|{_GAP}(?=[0-9]{{3}}))*)(?P<power>[eE][-+]?[0-9]{{1,3}})?"
    rf"\s?(?P<after>{_CURRENCY}|%)?(?(open)\))"
)
_WHOLE = (
    r"[0-9]*|[1-9][0-9]{0,2}(?:_[0-9]{3})+|[1-9][0-9]?(?:_[0-9]{2})+_[0-9]{3}"  # The last form is India's.
)
_DIGITS = re.compile(rf"({_WHOLE})(?:\.([0-9]*))?")
# For each decimal mark, a table that makes it a point, and puts _ between the thousands.
_AS_POINT = {".": str.maketrans(",", "_"), ",": str.maketrans(".,", "_.")}
_MARKS = {"point": ".", "comma": ","}
# Most cells are plain, as `float` reads them. These patterns spare them the slow way.
_PLAIN_IN_DOUBT = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_PLAIN_WITH_POINT = re.compile(rf"(?!{_PLAIN_IN_DOUBT.pattern}$)[-+]?[0-9]*\.[0-9][0-9eE+-]*")
_NOT_A_FLOAT = re.compile(r"[^0-9.+-]")
_HUNDREDS = re.compile(r"[1-9][0-9]{1,2}")
_LONGEST = 100


class _DoubtfulNumberError(ValueError):
    def __init__(self, cell: str, cause: str) -> None:
        super().__init__(cause)
        self.cell = cell


@dataclass
class DecimalMark:
    """What one file has shown of its decimal mark. It matters only for a number such as 1,234 or 1.234."""

    given: str | None = None  # the value of --decimal
    may_be_comma: bool = False  # Semicolons suggest that, and so do the files that came before.
    shown: set[str] = field(default_factory=set)
    assumed: tuple[str, str] | None = None  # a mark, and the first cell that was read by it

    @property
    def is_comma(self) -> bool:
        return self.given == "comma" or self.shown == {","}

    def note(self, cells: Collection[str], unusual: list[str]) -> None:
        """Learn from the cells that can be read in only one way."""
        plain = () if "." in self.shown else itertools.islice(filter(_PLAIN_WITH_POINT.fullmatch, cells), 1)
        for cell in (*plain, *unusual):
            if ("," in cell or "." in cell) and len(readings := readings_of(cell)) == 1:
                self.shown |= readings.keys()
                if self.assumed and self.assumed[0] not in readings and not self.given:
                    raise _doubt(cell, self.assumed[1])

    def respelled(self, cells: Collection[str], unusual: list[str]) -> dict[str, str]:
        """Return the plain spelling of each cell that needs one. `note` must have seen the cells."""
        _require_one_unit(unusual)
        is_grouped = not self.shown and (self.may_be_comma or _seems_grouped(cells))
        found = ((cell, readings_of(cell)) for cell in unusual)
        plain = {cell: self._chosen(cell, readings, is_grouped) for cell, readings in found if readings}
        first = next(filter(_PLAIN_IN_DOUBT.fullmatch, cells), None)
        if first and self._chosen(first, readings := readings_of(first), is_grouped) != readings["."]:
            plain |= {cell: cell.replace(".", "") for cell in filter(_PLAIN_IN_DOUBT.fullmatch, cells)}
        return plain

    def _chosen(self, cell: str, readings: dict[str, str], is_grouped: bool) -> str:
        if len(set(readings.values())) == 1:
            return min(readings.values())
        if self.given:
            return readings[_MARKS[self.given]]
        # The mark is a point where dollars or pounds come first, and in what programs write.
        is_point = cell.lstrip("(-+ ").startswith(("$", "£")) or not (
            is_grouped or _NOT_A_FLOAT.search(cell.strip())
        )
        if len(marks := self.shown or set("." * is_point)) != 1:
            raise _doubt(cell, cell)
        self.assumed = self.assumed or (min(marks), cell)
        return readings[min(marks)]


def plain_numbers(batch: Batch, names: Sequence[str], may_be_comma: bool = False) -> Iterator[list[str]]:
    """Yield each column's cells, with numbers such as `$1,234.50` respelled for `float`."""
    mark = batch.decimal_mark or DecimalMark()
    mark.may_be_comma |= may_be_comma
    # A number that its format has typed is in no doubt.
    written = {name: dict.fromkeys(filled_strings(batch, name)) for name in names}
    unusual = {name: _unusual(cells) for name, cells in written.items()}
    try:
        for name in names:
            mark.note(written[name], unusual[name])
        for name in names:
            if plain := mark.respelled(written[name], unusual[name]):
                cells = batch.columns[name]
                yield [plain.get(cell, cell) if isinstance(cell, str) else cell_text(cell) for cell in cells]
            else:
                yield batch.strings(name)
    except _DoubtfulNumberError as error:
        place = batch.place(batch.columns[name].index(error.cell))
        raise InputError(f"{place}, column {name!r}: {error}") from None


def is_number(cell: str) -> bool:
    return bool(readings_of(cell))


def readings_of(cell: str) -> dict[str, str]:
    """Return the cell in plain digits, by each decimal mark that it may have."""
    if len(cell) > _LONGEST or not (found := _WRITTEN.fullmatch(cell.strip())):
        return {}
    sign = "-" if found["open"] or found["inner"] or (found["sign"] or "+") != "+" else ""
    digits, readings = re.sub(_GAP, "_", found["digits"]), {}
    power = found["power"] or "e-2" * (found["after"] == "%")
    for mark, as_point in _AS_POINT.items():
        if parts := _DIGITS.fullmatch(digits.translate(as_point)):
            readings[mark] = f"{sign}{parts[1].replace('_', '') or 0}.{parts[2] or 0}{power}"
    return readings


def _unusual(cells: Collection[str]) -> list[str]:
    """Return the cells that are not plain. One look at all their bytes clears most columns."""
    rest = "\0".join(cells).encode(errors="replace").translate(None, b"0123456789eE+-")
    if b".." not in rest and not rest.translate(None, b".\0"):
        return []
    return [cell for cell in cells if cell.strip("0123456789.eE+-") or cell.count(".") > 1]


def _seems_grouped(cells: Collection[str]) -> bool:
    """A program that writes every fraction with three decimals would not write 15 without them."""
    dotted = [cell for cell in cells if "." in cell]
    is_padded = len(dotted) >= 5 or any(cell.endswith("0") for cell in dotted)
    return is_padded and any(map(_HUNDREDS.fullmatch, cells))


def _require_one_unit(cells: Iterable[str]) -> None:
    found = ((cell, _WRITTEN.fullmatch(cell.strip()[:_LONGEST])) for cell in cells)
    units = {unit: cell for cell, each in found if each and (unit := each["before"] or each["after"])}
    if len(units) > 1:
        first, second, *_ = units.values()
        raise _DoubtfulNumberError(
            second, f"{second!r} has another unit than {first!r}. Convert them to one."
        )


def _doubt(cell: str, doubtful: str) -> _DoubtfulNumberError:
    return _DoubtfulNumberError(
        cell, f"cannot tell whether {doubtful!r} has decimals or thousands. Pass --decimal point or comma."
    )
