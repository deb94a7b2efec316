"""`-` as the source of a run."""

import gzip
import io
import os
import pty
import sys

import pandas as pd
import pytest
from support.runs import candidate_of, new_run, rows_of

from chunkwise.cli.main import main
from chunkwise.pipeline.data.fetch.snapshots import kept_standard_input


@pytest.fixture
def pipe(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_each_format_is_known_by_its_content(pipe, source):
    frame, workbook = pd.read_csv(source), io.BytesIO()
    frame.to_excel(workbook, index=False)
    lines = frame.to_json(orient="records", lines=True).encode()
    tabs = frame.to_csv(sep="\t", index=False).encode()
    for content in (tabs, gzip.compress(lines), frame.to_parquet(), workbook.getvalue()):
        pipe(content)
        assert rows_of("-").fingerprint == rows_of(source).fingerprint


def test_a_second_attempt_gets_the_same_rows_and_no_copy_is_left_or_recorded(pipe, source, home, registry):
    pipe(source.read_bytes())
    with kept_standard_input():
        assert rows_of(source, test="-").counts.test == 600
        assert candidate_of(new_run("-")).lineage.settings["source"] == "-"
    assert not list((home / "tmp").iterdir())


def test_an_empty_pipe_and_a_terminal_are_refused_at_once(pipe, monkeypatch, capsys):
    pipe(b"")
    assert main(["train", "-"]) == 2
    assert "Standard input is empty" in capsys.readouterr().err
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        monkeypatch.setattr(sys, "stdin", terminal)
        assert main(["train", "-"]) == 2
    assert "nothing is piped in" in capsys.readouterr().err
