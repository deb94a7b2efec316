"""Promises that only real data can test. The whole command runs on Banking77 in tests/servers."""

import pytest
from support.runs import candidate_of, new_run

from chunkwise.pipeline import steps


@pytest.mark.soak
@pytest.mark.parametrize(
    ("source", "test_rows", "least"),
    [
        ("aclImdb.tar.gz", 25_000, 0.903),
        ("20news-bydate.tar.gz", 7532, 0.860),
    ],
)
def test_the_defaults_are_accurate_and_eight_chunks_come_within_half_a_point_of_one(
    real_data, source, test_rows, least
):
    vectors = str(real_data / "glove.6B.50d.zip")
    runs = [new_run(real_data / source, vectors=vectors, chunks=chunks) for chunks in (None, 1, 8)]
    default, one, eight = (steps.validate(run, candidate_of(run)) for run in runs)
    assert default.test.accuracy >= least
    assert sum(each.rows for each in default.per_label.values()) == test_rows
    assert default.calibration.error < 0.05
    assert eight.test.accuracy >= one.test.accuracy - 0.005
