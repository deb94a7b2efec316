"""The workers read, answer and write the pieces of a source, and the output is that of `predict`."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support.data import tickets, write_csv
from support.runs import score, train

from chunkwise.pipeline import InputError
from chunkwise.pipeline.commands import score as job
from chunkwise.pipeline.kinds import batches

READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.fixture
def texts(registry, source, monkeypatch):
    monkeypatch.setattr(job, "LEAST_PIECE_BYTES", 4000)
    train(source)
    return [f'{text}\n"{number}",\n' for number, (text, _) in enumerate(tickets(300, seed=1))]


def test_pieces_give_what_predict_gives(texts, run, monkeypatch):
    write_csv(Path("new.csv"), enumerate(texts), ("id", "text"))
    monkeypatch.delattr(job.ScoringJob, "_from_here")
    for ending, read in READERS.items():
        run("predict", "tickets", "new.csv", "--output", f"direct.{ending}")
        assert score("tickets", "new.csv", f"whole.{ending}")["rows"] == 300
        score("tickets", "new.csv", f"out/part-*.{ending}")
        parts = [read(path) for path in sorted(Path("out").glob(f"*.{ending}"))]
        assert len(parts) > 3
        for found in (read(f"whole.{ending}"), pd.concat(parts, ignore_index=True)):
            pd.testing.assert_frame_equal(found, read(f"direct.{ending}"))


def test_numbered_files_share_their_columns_and_replace_an_earlier_set(texts, monkeypatch):
    rows = [{"text": text} | ({"late": 1} if number > 290 else {}) for number, text in enumerate(texts)]
    monkeypatch.setattr(batches, "BATCH_ROWS", 50)
    Path("new.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("out").mkdir()
    for name in ("part-00099.csv", "part-mine.csv"):
        Path("out", name).write_text("text\nold\n")
    score("tickets", "new.jsonl", "out/part-*.csv")
    assert Path("out/part-mine.csv").exists()
    assert {"late" in pd.read_csv(path) for path in Path("out").glob("part-0*")} == {True}
    with pytest.raises(InputError, match="would replace what is read"):
        score("tickets", "out/part-00001.csv", "out/part-*.csv")


def test_a_key_that_few_rows_have_is_written_for_all(texts, run):
    rows = [{"text": text} | ({"note": 1} if number == 3 else {}) for number, text in enumerate(texts)]
    Path("new.jsonl").write_text("\n".join(map(json.dumps, rows)))
    score("tickets", "new.jsonl", "pieces.jsonl")
    run("predict", "tickets", "new.jsonl", "--output", "direct.jsonl")
    assert Path("pieces.jsonl").read_text() == Path("direct.jsonl").read_text()


def test_a_source_that_cannot_be_cut_is_scored_all_the_same(texts, logged):
    Path("new").mkdir()
    for name, own in (("a", texts[:-1]), ("b", texts[-1:])):
        Path(f"new/{name}.json").write_text(json.dumps([{"text": text} for text in own]))
    score("tickets", "new", "out.csv")
    assert "cannot be read in pieces" in logged.text
    assert pd.read_csv("out.csv")["text"].tolist() == texts


def test_an_error_names_its_line_in_the_file(texts):
    Path("new.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts) + "{")
    with pytest.raises(InputError, match=r"new\.jsonl, line 301: not valid JSON"):
        score("tickets", "new.jsonl", "out.csv")
    assert not Path("out.csv").exists()
