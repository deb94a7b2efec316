"""Adding up how often the parts of a table use each hash place."""

import numpy as np
import pytest

from chunkwise.pipeline.features.fields import Uses, add_uses


@pytest.mark.parametrize("has_values", [False, True])
def test_counts_add_up_without_wrapping_around(has_values):
    def uses(places, counts, largest):
        sizes = np.array(largest * has_values, np.float32)
        return Uses(np.array(places, np.int32), np.array(counts, np.uint32), sizes)

    parts = (
        uses([1, 4, 7], [1, 2, 2**31], [1, 5, 2]),
        uses([], [], []),
        uses([0, 4, 7], [3, 4, 2**31], [9, 3, 4]),
    )
    expected = [[0, 1, 4, 7], [3, 1, 6, 2**32 - 1], [9, 1, 5, 4] * has_values]
    assert [array.tolist() for array in add_uses(*parts)] == expected
