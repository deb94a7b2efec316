"""The roles of a table's columns. The flags decide first, then the champion, and then the cells."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.rows.column_leaks import LEAKS_BELOW, leak_warning, mistakes_left
from chunkwise.pipeline.data.rows.column_sample import ColumnSample, SampledColumn
from chunkwise.pipeline.data.rows.guessed_roles import (
    AN_ID,
    MOST_BLANKS,
    are_blanks,
    guessed_role,
    has_telling_words,
    strays,
)
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.kinds.batches import (
    LEAST_LIKENESS,
    TEXT,
    Batch,
    all_matches,
    first_match,
    pattern_matches,
    plain_name,
)
from chunkwise.pipeline.kinds.column_roles import LOG_NAMES, has_guesses, named_column, text_columns
from chunkwise.pipeline.kinds.dates import date_orders, packed_dates
from chunkwise.pipeline.kinds.kind import ColumnHint, Columns
from chunkwise.pipeline.kinds.table import (
    CATEGORIES,
    DATES,
    NUMBERS,
    TableInput,
    natural_order,
    split_names,
)

BESIDE_A_TEXT = "the model reads the text without it, unless you pass --all-columns"
_NEW = "the champion does not read it, and its callers may not send it; --all-columns adds it"
_EXCLUDED = "--exclude-columns names it"
_SPREAD = 1000
_MANY_YEARS = np.timedelta64(5 * 365, "D")  # Dates that span more are mostly in range next year too.


class ColumnNotes(Struct, frozen=True, omit_defaults=True):
    """What the choice of the columns found, by their names. It holds none of their cells."""

    left_out: dict[str, str] = {}  # with the reason
    misfits: dict[str, str] = {}  # how a column no longer fits the role that it has in the champion
    mistakes_left: dict[str, float] = {}  # See `column_leaks.py`.

    @property
    def leaks(self) -> list[str]:
        return [name for name, share in self.mistakes_left.items() if share < LEAKS_BELOW]

    @property
    def beside_a_text(self) -> list[str]:
        return [name for name, reason in self.left_out.items() if reason == BESIDE_A_TEXT]

    def warnings(self) -> list[str]:
        return [leak_warning(name) for name in self.leaks if name not in self.left_out]


def excluded_columns(batch: Batch, settings: DataSettings) -> dict[str, str]:
    """Return them with the reason. The source may have dropped one since, but a misspelling is refused."""
    excluded: dict[str, str] = {}
    plain_names = list(map(plain_name, batch.names))
    for name in split_names(settings.exclude_columns):
        if _is_pattern(name, batch):
            excluded |= dict.fromkeys(pattern_matches(batch.names, [name]), _EXCLUDED)
        elif name.isdecimal() or difflib.get_close_matches(
            plain_name(name), plain_names, cutoff=LEAST_LIKENESS
        ):
            excluded[named_column(batch, name, "--exclude-columns")] = _EXCLUDED
        else:
            excluded[name] = f"{_EXCLUDED}, but the source has no such column"
    objects = tuple(f"{name}." for name in batch.object_columns() if name in excluded)
    return excluded | {name: _EXCLUDED for name in batch.names if name.startswith(objects)}


def named_roles(batch: Batch, settings: DataSettings, label: str | None) -> dict[str, str]:
    """Return the roles that the flags give by name."""
    roles: dict[str, str] = {}
    excluded = excluded_columns(batch, settings)
    for role, flag, name in dict.fromkeys(_flagged(settings)):
        if _is_pattern(name, batch):
            continue
        if (found := named_column(batch, name, flag)) in (*roles, *excluded, label):
            raise InputError(f"{batch.file}: the column {found!r} is named twice, or is the label too.")
        roles[found] = role
    if settings.text_column not in (None, "none"):
        roles |= dict.fromkeys(text_columns(batch, ColumnHint(settings.text_column)), TEXT)
    return roles


def matched_roles(batch: Batch, settings: DataSettings, taken: Sequence[str | None]) -> dict[str, str]:
    """Return the roles that the flags give by a pattern. A lone * gets what the others leave."""
    roles: dict[str, str] = {}
    patterns = [each for each in _flagged(settings) if _is_pattern(each[2], batch)]
    for role, flag, pattern in sorted(patterns, key=lambda each: each[2] == "*"):
        free = [name for name in batch.names if name not in taken and name not in roles]
        if not (matches := pattern_matches(free, [pattern])):
            raise InputError(f"{batch.file}: {flag} {pattern!r} matches no column that is still free.")
        roles |= dict.fromkeys(matches, role)
    return roles


def champions_roles(batch: Batch, champion: Columns | None) -> dict[str, str]:
    """Name its columns as this file does. If the file has none of them, it is another table altogether."""
    if not champion:
        return {}
    roles = {name: role for role, name in champion.kind.slots if name}
    if champion.text:
        roles |= dict.fromkeys(all_matches(batch.names, champion.text) or champion.text.split(","), TEXT)
    roles = {first_match(batch.names, [name]) or name: role for name, role in roles.items()}
    return {} if roles.keys().isdisjoint(batch.names) else roles


@dataclass
class TableRoles:
    """Settles each column of the sample. The roles in `chosen` are settled already."""

    batch: Batch  # the first one
    sample: ColumnSample
    settings: DataSettings
    champion: Columns | None
    chosen: dict[str, str]
    time: str | None  # the column of --time-column
    _left_out: dict[str, str] = field(default_factory=dict)
    _unread: dict[str, str] = field(default_factory=dict)  # the roles that left-out columns would have
    _misfits: dict[str, str] = field(default_factory=dict)
    _blanks: set[str] = field(default_factory=set)

    def settled(self) -> tuple[TableInput, ColumnNotes]:
        held = champions_roles(self.batch, self.champion)
        excluded = excluded_columns(self.batch, self.settings)
        if self.settings.text_column:
            held = {name: role for name, role in held.items() if role != TEXT}
        self._blanks.update(self.champion.blanks if self.champion and held else ())
        for name in held.keys() - set(self.batch.names):
            if first_match(excluded, [name]):
                continue
            self._misfits[name] = f"{self.batch.file} lacks the column {name!r}, which the champion reads."
        unasked = _NEW if held else BESIDE_A_TEXT if TEXT in self.chosen.values() else None
        for name, column in self.sample.columns.items():
            if name in held and name not in self.chosen:
                self._hold(column, held[name])
            elif name not in self.chosen:
                self._guess(column, None if self.settings.all_columns else unasked)
        leaks = mistakes_left(self.sample, self.chosen | self._unread)
        notes = ColumnNotes(excluded | self._left_out, dict(sorted(self._misfits.items())), leaks)
        if not self.chosen:
            raise InputError(
                f"{self.batch.file} has no column to learn from. Beside the label it has only ids, constants "
                f"or excluded columns: {listed(list(notes.left_out))}. To use one, name it in "
                "--numeric-columns, --categorical-columns or --text-column."
            )
        return self._fields(held), notes

    def _hold(self, column: SampledColumn, role: str) -> None:
        """A misfit is read as well as it can be, so that the gate can hold a whole run and show it."""
        found = strays(column, role, self._blanks)
        if len(found) <= MOST_BLANKS and (not found or len(found) < len(column.values)):
            self.chosen[column.name] = role
            self._blanks.update(cell.lower() for cell in found)
        else:
            self.chosen[column.name] = CATEGORIES
        if found:
            rows = sum(column.counts[cell] for cell in found)
            self._misfits[column.name] = (
                f"The champion reads the column {column.name!r} as {role}, and {rows:,} of its cells are "
                f"something else, as in {self.sample.place_of(column.name, found[0])}."
            )

    def _guess(self, column: SampledColumn, unasked: str | None) -> None:
        """`unasked` is the reason, if a column joins the model only on request."""
        name, settings = column.name, self.settings
        role, reason = guessed_role(column, self.sample.is_whole)
        if reason == AN_ID and has_telling_words(column, self.sample.labels):
            role = TEXT
        if name in LOG_NAMES and has_guesses(self.batch):
            role, reason = None, "a model wrote it"
        elif name == self.time and role != DATES:
            role, reason = None, "it only puts the rows in order"
        elif role == TEXT and settings.text_column:
            role, reason = None, "it is a text, and --text-column does not name it"
        if not role:
            self._left_out[name] = reason
        elif unasked:
            self._left_out[name], self._unread[name] = unasked, role
        else:
            self.chosen[name] = role
            if are_blanks(found := strays(column, role)):
                self._blanks.update(cell.lower() for cell in found)

    def _fields(self, held: dict[str, str]) -> TableInput:
        numbers, categories, dates = (
            tuple(sorted((name for name, own in self.chosen.items() if own == role), key=natural_order))
            for role in (NUMBERS, CATEGORIES, DATES)
        )
        texts = [name for name, role in self.chosen.items() if role == TEXT]
        if not self.settings.text_column:  # Their order is part of a row's key.
            texts.sort(key=[*held, *self.batch.names].index)
        day_first = self._day_first(dates)
        earlier = self.champion.with_years if self.champion else ()
        with_years = [
            name
            for name in dates
            if (first_match(earlier, [name]) if held.get(name) == DATES else self._spans_years(name))
        ]
        return TableInput(
            numbers,
            categories,
            ",".join(texts) or None,
            dates=dates,
            with_years=tuple(with_years),
            day_first=day_first,
            blanks=tuple(sorted(self._blanks)),
        )

    def _day_first(self, dates: Sequence[str]) -> bool | None:
        cells = (cell for name in dates for cell in self.sample.columns[name].values)
        # With full stops, the day always comes first.
        cells = (cell for cell in cells if "." not in cell[:6])
        shown = {min(orders) for orders in map(date_orders, cells) if len(orders) == 1}
        if not shown and self.champion:
            return self.champion.day_first
        return shown.pop() if len(shown) == 1 else None

    def _spans_years(self, name: str) -> bool:
        """The ends do not count, because 1900 and 9999 often stand for no date."""
        orders = {cell: date_orders(cell) for cell in self.sample.columns[name].spread(_SPREAD)}
        order = {True} in orders.values()  # Where either order fits, the year is the same.
        cells = [cell for cell in orders if order in orders[cell]]
        packed = packed_dates(Batch(self.batch.file, {}, range(len(cells))), name, cells, order)
        moments, ends = np.sort(np.array(packed, "datetime64[s]")), len(cells) // 20
        return len(cells) > 1 and bool(moments[-1 - ends] - moments[ends] > _MANY_YEARS)


def _flagged(settings: DataSettings) -> list[tuple[str, str, str]]:
    """List each name in the flags, after its role and its flag."""
    flags = zip((NUMBERS, CATEGORIES, DATES), settings.field_flags.items(), strict=True)
    return [(role, flag, name) for role, (flag, names) in flags for name in split_names(names)]


def _is_pattern(name: str, batch: Batch) -> bool:
    return "*" in name and name not in batch.names
