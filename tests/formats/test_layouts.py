"""Sources of several files: folders, archives, globs, partitions and buckets."""

import gzip
import shutil
import tarfile
import zipfile
from pathlib import Path

import dask.dataframe
import pandas as pd
import pytest
from support.forms import (
    ONE_LINE_ROWS,
    ROWS,
    clean_fingerprint,
    json_lines,
    parquet,
    summary,
    table,
    workbook,
    write,
    write_tree,
)
from support.runs import rows_of

from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.fetch.frames import frame_as_files


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar"])
def test_label_folders_with_parts_and_clutter(packing):
    write_tree("corpus/set/train", [*ROWS[:45], ("no label", "unsup")])
    write_tree("corpus/set/test", ROWS[45:])
    write_tree("corpus/__MACOSX", [("junk", "billing")])
    for stray in ("README", "train/urls.txt", "train/login/.DS_Store", "index.csv"):
        Path("corpus/set", stray).write_text("stray")
    found = summary(shutil.make_archive("packed", packing, "corpus") if packing else "corpus")
    assert found["fingerprint"] == clean_fingerprint()
    assert found["split"]["test"] == len(ROWS[45:])


def test_folders_named_train_and_test_may_be_labels():
    write_tree(
        "transport", [(f"text {number}", ("bus", "test", "train")[number % 3]) for number in range(30)]
    )
    assert summary("transport")["labels"] == {"bus": 10, "test": 10, "train": 10}


def test_tables_in_an_archive_have_their_parts_found():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("set/train.csv", table(ROWS[:40]))
        archive.writestr("set/latest.csv", table(ROWS[40:50]))
        archive.writestr("set/test.jsonl", json_lines(ROWS[50:]))
        archive.writestr("set/README.md", "about")
    assert (summary("set.zip")["rows"], summary("set.zip")["split"]["test"]) == (len(ROWS), len(ROWS[50:]))


def test_links_in_an_archive_are_not_followed(tmp_path):
    write_tree("corpus", ROWS)
    Path("private.txt").write_text("not for training")
    Path("corpus/login/link.txt").symlink_to(tmp_path / "private.txt")
    with tarfile.open("corpus.tar", "w") as archive:
        archive.add("corpus")
    assert summary("corpus.tar")["rows"] == len(ROWS)


def test_no_member_of_an_archive_is_written_by_its_name(tmp_path):
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("rows.csv", table())
        archive.writestr("../escaped.csv", table())
    assert rows_of("set.zip").fingerprint == clean_fingerprint()
    assert not list(tmp_path.parent.rglob("escaped.csv"))


@pytest.mark.parametrize("source", ["exports", "exports/*", "exp*/**/day-?.*"])
def test_a_folder_or_glob_of_mixed_formats(source):
    write("exports/day-1.csv.gz", gzip.compress(table(ROWS[:20]).encode()))
    write("exports/day-2.parquet", parquet(ROWS[20:40]))
    write("exports/later/day-3.xlsx", workbook(rows=[("Text", "Label"), *ROWS[40:]]))
    for clutter in (".DS_Store", "_SUCCESS", "README.md", "~$day-3.xlsx"):
        write(f"exports/{clutter}", "clutter")
    assert summary(source)["warnings"] == []
    assert summary(source)["fingerprint"] == rows_of(source).fingerprint == clean_fingerprint()


def test_a_file_that_is_not_read_is_named():
    write("exports/rows.csv", table())
    write("exports/more.txt", table())
    assert "exports/more.txt" in summary("exports")["warnings"][0]


def test_a_glob_without_a_match_is_refused():
    with pytest.raises(InputError, match="no such file"):
        summary("exports/*.csv")


def test_hive_partitions_give_their_columns():
    rows = [(text, {"login": "test", "repair": "a/b"}.get(label, label)) for text, label in ROWS]
    pd.DataFrame(rows, columns=["text", "label"]).to_parquet("warehouse", partition_cols=["label"])
    found = summary("warehouse")
    assert (found["fingerprint"], found["split"]) == (clean_fingerprint(rows), summary("clean.csv")["split"])


def test_a_partition_may_be_the_test_part():
    write("set/split=train/part-0", json_lines(ROWS[:50]))
    write("set/split=test/part-0", json_lines(ROWS[50:]))
    assert summary("set")["split"]["test"] == len(ROWS[50:])


def test_a_folder_of_fasttext_files():
    for name, rows in (("set.train", ONE_LINE_ROWS[:50]), ("set.test", ONE_LINE_ROWS[50:])):
        write(f"set/{name}", "".join(f"__label__{label} {text}\n" for text, label in rows))
    assert (summary("set")["fingerprint"], summary("set")["split"]["test"]) == (clean_fingerprint(), 11)


def test_numbered_files_are_read_in_the_order_of_their_numbers():
    header = ("id", "text", "label")
    write("days/day-9.csv", table([(number, text, "old") for number, (text, _) in enumerate(ROWS)], header))
    write("days/day-10.csv", table([(number, *row) for number, row in enumerate(ROWS)], header))
    assert summary("days", id_column="id")["fingerprint"] == clean_fingerprint()


def test_label_folders_in_another_script_need_their_encoding():
    rows = [(f"где моя посылка {text}", label) for text, label in ONE_LINE_ROWS[:60]]
    write_tree("tree", rows, "cp1251")
    with pytest.raises(InputError, match="--encoding"):
        summary("tree")
    assert summary("tree", encoding="cp1251")["fingerprint"] == clean_fingerprint(rows)


def test_a_western_text_may_quote_a_word_of_another_script():
    write_tree("tree", ONE_LINE_ROWS, "cp1252")
    write("tree/login/quoting.txt", b"the note on my old phone says " + "посылка".encode("koi8-r"))
    found = summary("tree")
    assert found["rows"] == len(ONE_LINE_ROWS) + 1
    assert "2 files of tree are not UTF-8" in found["warnings"][0]


def test_files_folders_and_globs_on_s3(s3):
    s3.pipe({"bucket/rows.csv": table().encode(), "bucket/days/_SUCCESS": b""})
    s3.pipe({"bucket/days/a.parquet": parquet(ROWS[:30]), "bucket/days/b.parquet": parquet(ROWS[30:])})
    for place in ("rows.csv", "days", "days/", "days/*.parquet"):
        assert summary(f"s3://bucket/{place}")["fingerprint"] == clean_fingerprint()
    with pytest.raises(InputError, match="no such file"):
        summary("s3://bucket/nothing.csv")


def test_offline_forbids_a_bucket_beyond_loopback():
    with pytest.raises(InputError, match="CHUNKWISE_OFFLINE"):
        summary("s3://bucket/rows.csv")


def test_pandas_and_dask_frames():
    frame = pd.DataFrame(ROWS, columns=["text", "label"]).astype({"label": "category"})
    frame["mixed"] = [1, "one", None] * 20 + [1.5]
    for each in (frame, dask.dataframe.from_pandas(frame, npartitions=12)):
        with frame_as_files(each, "dataframe") as source:
            assert rows_of(source).fingerprint == clean_fingerprint()
