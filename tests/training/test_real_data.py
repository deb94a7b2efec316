"""Promises that only real data can test. The whole command runs on it in tests/servers."""

import pytest
from support.runs import candidate_of, new_run

from chunkwise.pipeline import steps


@pytest.mark.parametrize("source", ["aclImdb.tar.gz", "20news-bydate.tar.gz"])
def test_eight_chunks_come_within_half_a_point_of_one(real_data, source):
    runs = [new_run(real_data / source, chunks=chunks) for chunks in (1, 8)]
    one, eight = (steps.validate(run, candidate_of(run))["test"]["accuracy"] for run in runs)
    assert eight >= one - 0.005
