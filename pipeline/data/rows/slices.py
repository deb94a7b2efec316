"""The values of `--slice-column`."""

from collections.abc import Iterable, Sequence

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.text import fold, keys_of

MOST_SLICES = 1000


def slice_key(name: str) -> int:
    """A change of letter case makes no new slice."""
    return int(keys_of([fold(name.casefold())])[0])


class Slices:
    def __init__(self) -> None:
        self._names: dict[int, str] = {}

    @property
    def names(self) -> list[str]:
        return sorted(self._names.values())

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            key = slice_key(name)
            self._names[key] = min(self._names.get(key, name), name)
            if len(self._names) > MOST_SLICES:
                raise InputError(f"--slice-column has over {MOST_SLICES:,} values. Choose a coarser column.")

    def keys_of(self, cells: Sequence[str]) -> Array:
        """Add these cells, and return the key of each."""
        self.add(distinct := set(cells))
        keys = {name: slice_key(name) for name in distinct}
        return np.fromiter(map(keys.__getitem__, cells), np.uint64, len(cells))
