"""The columns beside the input and the label: ids, groups, times, weights and slices."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.kinds.batches import Batch, cell_text
from chunkwise.pipeline.kinds.column_roles import named_column
from chunkwise.pipeline.kinds.numbers import plain_numbers
from chunkwise.pipeline.kinds.times import Times

_MOST_WEIGHT = 1e12


class SplitColumns:
    """A column that the settings do not name gives an empty list."""

    def __init__(self, settings: DataSettings) -> None:
        roles = {role: getattr(settings, f"{role}_column") for role in ("id", "group", "time", "weight")}
        self._names = {role: name for role, name in roles.items() if name}
        self._sliced_by = settings.slice_column  # It has no other effect, so it may be an input too.
        self.times = Times()

    def found_in(self, batch: Batch) -> dict[str, str]:
        """Return the columns that are no inputs, by role."""
        return {role: self._name_in(batch, role) for role in self._names}

    def ids_and_groups(self, batch: Batch) -> tuple[list[str], list[str]]:
        ids, groups = self._cells(batch, "id"), self._cells(batch, "group")
        if "" in ids:
            raise InputError(
                f"{batch.place(ids.index(''))}: the id is empty. Fill it in, or leave out --id-column."
            )
        return ids, groups

    def seconds(self, batch: Batch, all_batches: Callable[[], Iterator[Batch]]) -> list[float]:
        whole_column = (each.strings(self._name_in(each, "time")) for each in all_batches())
        return self.times.seconds(self._cells(batch, "time"), batch, whole_column)

    def slices(self, batch: Batch) -> list[str]:
        if not self._sliced_by:
            return []
        name = named_column(batch, self._sliced_by, "--slice-column")
        return [cell.strip() for cell in batch.strings(name)]

    def weights(self, batch: Batch) -> list[float]:
        if "weight" not in self._names:
            return []
        [cells] = plain_numbers(batch, [self._checked_name_in(batch, "weight")])
        return [_weight_in(cell, batch, row) for row, cell in enumerate(cells)]

    def _name_in(self, batch: Batch, role: str) -> str:
        return named_column(batch, self._names[role], f"--{role}-column")

    def _checked_name_in(self, batch: Batch, role: str) -> str:
        name = self._name_in(batch, role)
        batch.require_single_values(name, role)
        return name

    def _cells(self, batch: Batch, role: str) -> list[str]:
        if role not in self._names:
            return []
        # A column of whole numbers turns into floats wherever it has a gap.
        whole = [
            int(cell) if isinstance(cell, float) and cell.is_integer() else cell
            for cell in batch.columns[self._checked_name_in(batch, role)]
        ]
        return [cell_text(cell).strip() for cell in whole]


def _weight_in(cell: str, batch: Batch, row: int) -> float:
    with suppress(ValueError):
        if 1 / _MOST_WEIGHT <= (weight := float(cell)) <= _MOST_WEIGHT:
            return weight
    raise InputError(
        f"{batch.place(row)}: the weight {cell[:40]!r} is not a number from {1 / _MOST_WEIGHT:g} to "
        f"{_MOST_WEIGHT:g}. Correct it, or remove the row."
    )
