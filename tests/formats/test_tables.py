"""Click logs, LIBSVM files, and tables of numbers and categories."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.data import write_csv
from support.tables import CRITEO_NAMES, clicks, write_log

from chunkwise.pipeline import InputError
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.data.formats import click_logs
from chunkwise.pipeline.data.formats.click_lines import pack_lines
from chunkwise.pipeline.data.rows.reading import read_rows
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.survey import Survey
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.kinds.field_features import hashed, numbers_of
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.kinds.table import CRITEO, TableInput
from chunkwise.pipeline.store.outputs import Store

ROWS = clicks(200)
WITH_IDS = [["Id", "Label", *CRITEO_NAMES], *([str(9000 + at), *row] for at, row in enumerate(ROWS))]
SEEDED = settings(derandomize=True, deadline=None, database=None)


def check(path, **flags):
    return to_plain(Survey(LocalSource(Path(path), Path(path).name), None, DataSettings(**flags)).result)


def frame():
    return pd.read_csv(write_log(Path("all.csv"), WITH_IDS, ","), dtype=dict.fromkeys(CRITEO_NAMES[13:], str))


def written(name, write):
    write(Path(name))
    return name


FORMS = {
    "csv": lambda: write_log(Path("train.csv"), WITH_IDS, ","),
    "commas and no header": lambda: write_log(Path("d.csv"), ROWS, ","),
    "semicolons and no header": lambda: write_log(Path("d.csv"), ROWS, ";"),
    "crlf and blank lines": lambda: write_log(Path("day_0"), [*ROWS[:50], [], *ROWS[50:]], ending="\r\n"),
    "gzip": lambda: written(
        "d.gz", lambda path: path.write_bytes(gzip.compress(Path("train.txt").read_bytes()))
    ),
    "no last newline": lambda: written("d", lambda path: path.write_text(Path("train.txt").read_text()[:-1])),
    "floats by pandas": lambda: written("d.csv", lambda path: frame().to_csv(path, index=False)),
    "quoted": lambda: written("d.csv", lambda path: frame().to_csv(path, index=False, sep=";", quoting=1)),
    "parquet": lambda: written("d.parquet", frame().to_parquet),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_click_log_is_the_same_in_every_form(form, monkeypatch):
    clean = check(write_log(Path("train.txt"), ROWS))
    monkeypatch.setattr(click_logs, "_PIECE_BYTES", 3000)
    found = check(FORMS[form]())
    assert (found["fingerprint"], found["rows"], found["warnings"]) == (clean["fingerprint"], 200, [])
    assert Columns(**found["columns"]).kind == CRITEO


@SEEDED
@given(
    st.integers(0, 38),
    st.text("-0019af. A\r", max_size=4) | st.text("019", min_size=14, max_size=20),
    st.sampled_from(["", "-12", "123456789012345"]),
)
def test_the_compiled_reader_packs_as_the_slow_one_or_leaves_the_line_to_it(column, cell, other_numbers):
    cells = [other_numbers] * 13 + ROWS[0][14:]
    cells[column] = cell
    line = bytearray(("\t".join(["1", *cells]) + "\r\n").encode())
    if packed := pack_lines(np.frombuffer(line, np.uint8), "\t", 1, True):
        batch = Batch("", {name: [each] for name, each in zip(CRITEO_NAMES, cells, strict=True)}, [1])
        assert packed.rows.content.tobytes() == CRITEO.read(batch).content.tobytes()
    else:
        assert cell not in ("", "1", "19")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROWS[0][:20], "line 151: 20 cells"),
        (["0", "1", "x", *ROWS[0][3:]], "line 151, column 'I2': 'x' is not"),
        (["x", *ROWS[0][1:]], "line 151: the label is 'x'"),
        ([*ROWS[0], "ab"], "line 151: 41 cells.*run together"),
        ([*ROWS[0][:-1], "a" * 7000], "line 151: a row may have at most"),
    ],
)
def test_a_bad_line_is_named(row, message, monkeypatch):
    monkeypatch.setattr(click_logs, "_PIECE_BYTES", 3000)
    with pytest.raises(InputError, match=message):
        check(write_log(Path("train.txt"), [*ROWS[:150], row, *ROWS[150:]]))


def test_a_log_with_a_header_may_have_labels_and_columns_of_its_own():
    rows = [WITH_IDS[0], *([id, ["miss", "click"][int(label)], *cells] for id, label, *cells in WITH_IDS[1:])]
    assert check(write_log(Path("named.csv"), rows, ","))["labels"].keys() == {"click", "miss"}


def test_a_log_is_split_by_its_order_even_where_rows_repeat():
    snapshot = take_snapshot(str(write_log(Path("log").absolute(), ROWS[:20] * 10)), Store())
    by_order, named = (
        read_rows(snapshot, None, DataSettings(split_by=by), Store()) for by in (None, "order")
    )
    assert by_order.index()["sides"].tolist() == [0] * 160 + [1] * 20 + [2] * 20
    assert named.content_key == by_order.content_key
    assert len(set(by_order.index()["events"])) == 200
    assert check(write_log(Path("log"), ROWS), split_by="key")["split"] != to_plain(by_order.counts)
    assert check("log", categorical_columns="C1,C2")["split"] == to_plain(by_order.counts)


def test_libsvm_labels_comments_and_queries():
    lines = [f"{'+1' if n % 2 else '-1'} qid:3  0:{n}.5 {2**64 - 1}:-1e-3 # a note" for n in range(40)]
    Path("a9a").write_text("\n".join(["# made by hand", *lines, "1.0"]))
    found = check("a9a")
    assert (found["labels"], found["files"]["a9a"]["format"]) == ({"-1": 20, "1": 21}, "LIBSVM")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 3:x", "line 41.*'3:x' is not an index"),
        ("1 3:nan", "line 41"),
        ("1 3:1e99", "line 41"),
        (f"1 {2**64}:1", "line 41.*64 bits"),
        ("0,1 3:1", "line 41.*several labels"),
    ],
)
def test_bad_libsvm_lines(line, message):
    Path("data.txt").write_text("".join(f"{n % 2} 1:{n}\n" for n in range(40)) + line)
    with pytest.raises(InputError, match=message):
        check("data.txt")


@SEEDED
@given(st.lists(st.floats(-1e29, 1e29) | st.none(), min_size=1, max_size=6))
def test_numbers_are_read_back(numbers):
    fields = TableInput(tuple(f"n{at}" for at in range(len(numbers))))
    rows = fields.read(Batch("", {name: [n] for name, n in zip(fields.numbers, numbers, strict=True)}, [1]))
    np.testing.assert_allclose(
        numbers_of(rows, fields)[0], np.array(numbers, np.float32), rtol=1e-6, atol=1e-44
    )
    values = [n for n in numbers if n and abs(n) > 1e-30]
    sparse = TableInput(features="f")
    line = " ".join(f"{at}:{value!r}" for at, value in enumerate(values))
    found = hashed(sparse.read(Batch("", {"f": [line]}, [1])), sparse, 20)
    assert found.places.tolist() == list(range(len(values)))
    np.testing.assert_allclose(found.values, values, rtol=1e-6)


def test_stored_models_and_keys_can_rely_on_the_hashes():
    fields = TableInput(categories=("channel", "plan", "empty"))
    rows = fields.read(Batch("", {"channel": ["web"], "plan": [" web "], "empty": [None]}, [1]))
    assert hashed(rows, fields, 24).places.tolist() == [8111903, 8059391]
    assert fields.keys(rows).tolist() == [16857471890284179159]


def test_columns_by_name_and_pattern():
    header = ("id", "px 10", "px 2", "Plan, new", "note", "label")
    source = write_csv(
        Path("t.csv"), [(n, n, "NA", "ab"[n % 2], f"a few words, {n}", n % 2) for n in range(80)], header
    )
    found = check(source, numeric_columns="px*", categorical_columns='"plan, new"')["columns"]
    assert Columns(**found).kind == TableInput(("px 2", "px 10"), ("Plan, new",), "note")
    rest = check(source, numeric_columns="px*", categorical_columns="*", id_column="id", text_column="none")
    assert Columns(**rest["columns"]).kind.categories == ("Plan, new", "note")
    for flags, message in (
        ({"numeric_columns": "4"}, "line 2, column 'Plan, new': 'a' is not a finite number"),
        ({"numeric_columns": "label"}, "is the label too"),
        ({"numeric_columns": "size*"}, "matches no column"),
        ({"weight_column": "id"}, "line 2: the weight '0'"),
    ):
        with pytest.raises(InputError, match=message):
            check(source, **flags)


@SEEDED
@given(
    st.lists(st.sampled_from([None, 0, 7, -3, 9999999, 12345678, 0.25, 1e20]), min_size=12, max_size=12),
    st.lists(st.text("aé", max_size=70), min_size=3, max_size=3),
)
def test_cells_of_any_length_are_read_alike_whatever_stands_beside_them(numbers, categories):
    def packed(numbers, categories):
        fields = TableInput(tuple(numbers), tuple(categories))
        cells = {name: [cell] * 2 for name, cell in (numbers | categories).items()}
        return fields.read(Batch("", cells, [1, 2])), fields

    named = {f"n{at}": number for at, number in enumerate(numbers)}
    whole = packed(named, dict(zip("xyz", categories, strict=True)))
    for rows in (whole, packed(named, {})):
        np.testing.assert_array_equal(numbers_of(*rows), np.array([numbers] * 2, np.float32))
    alone = [
        hashed(*packed({}, {name: cell}), 24).places[:1] for name, cell in zip("xyz", categories, strict=True)
    ]
    assert hashed(*whole, 24).places.tolist() == np.concatenate(alone).tolist() * 2
