"""How often a table's training rows use each hash place."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays, offsets_of
from chunkwise.pipeline.core.jit import AHEAD, compiled, prefetch
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.field_features import CategoryForms, hashed
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import TableInput

_MOST_USES = 2**32 - 1  # A count stops here, so that it takes only four bytes.


class Uses(NamedTuple):
    places: Array
    counts: Array
    largest: Array  # the largest absolute value at each place. It is empty for categories.


class SampleRows(NamedTuple):
    """Some rows of a sample."""

    positions: Array  # in the whole sample
    inputs: Inputs


def count_uses(
    rows: Rows, parts: list[int], bits: int, sampled: Array, spellings: Arrays
) -> tuple[Uses, list[SampleRows]]:
    """Also pick out the rows whose numbers are in `sampled`, which spares reading every part again."""
    fields, starts, sample = TableInput.of(rows.columns), offsets_of(rows.part_rows), []
    forms = CategoryForms.of(spellings, fields)
    is_training = rows.index()["sides"] == TRAIN
    counts = np.zeros(1 << bits, np.uint32)
    largest = np.zeros(1 << bits if fields.features else 0, np.float32)
    for part in parts:
        start, stop = starts[part : part + 2]
        if not len(training := np.flatnonzero(is_training[start:stop])):
            continue
        inputs = rows.inputs_in_part(part, training, as_read=True)
        if len(own := np.flatnonzero((sampled >= start) & (sampled < stop))):
            # This may be a view, which would hold on to the whole part.
            picked = inputs.take(np.searchsorted(training, sampled[own] - start))
            sample.append(SampleRows(own, Inputs(picked.content.copy(), picked.offsets)))
        found = hashed(forms.applied(inputs, fields) if forms else inputs, fields, bits)
        _tally(found.places, found.values, counts, largest)
    places = np.flatnonzero(counts != 0)
    sizes = largest[places] if fields.features else largest
    return Uses(places.astype(np.int32), counts[places], sizes), sample


def joined_sample(*pieces: list[SampleRows]) -> Inputs:
    positions, inputs = zip(*chain.from_iterable(pieces), strict=True)
    return Inputs.concatenate(inputs).take(np.argsort(np.concatenate(positions)))


@compiled
def _tally(places: Array, values: Array, counts: Array, largest: Array) -> None:
    for entry in range(len(places)):
        prefetch(counts, places[min(entry + AHEAD, len(places) - 1)])
        counts[np.uint32(places[entry])] += 1
    for entry in range(len(values)):
        largest[places[entry]] = max(largest[places[entry]], abs(values[entry]))


def add_uses(*parts: Uses) -> Uses:
    total = parts[0]
    for part in parts[1:]:
        pairs = zip(total, part, strict=True)
        merged = Uses(*(np.empty(len(own) + len(more), own.dtype) for own, more in pairs))
        count = _merge(total, part, merged)
        total = Uses(*(array[:count] for array in merged))
    return total


@compiled
def _merge(first: Uses, second: Uses, merged: Uses) -> int:
    left, right, count, beyond = 0, 0, 0, np.int32(2**31 - 1)
    while left < len(first.places) or right < len(second.places):
        left_place = first.places[left] if left < len(first.places) else beyond
        right_place = second.places[right] if right < len(second.places) else beyond
        is_left, is_right = left_place <= right_place, right_place <= left_place
        merged.places[count] = min(left_place, right_place)
        uses = (first.counts[left] if is_left else 0) + (second.counts[right] if is_right else 0)
        merged.counts[count] = min(uses, _MOST_USES)
        if len(merged.largest):
            merged.largest[count] = max(
                first.largest[left] if is_left else 0, second.largest[right] if is_right else 0
            )
        left, right, count = left + int(is_left), right + int(is_right), count + 1
    return count
