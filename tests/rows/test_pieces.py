"""A source that the workers read in pieces gives the same rows as one that is read in one go."""

import csv
import gzip
import io
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec import structs
from support import data
from support.runs import train

from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.data.formats import cuts
from chunkwise.pipeline.data.rows import leaks, piecewise, pile
from chunkwise.pipeline.data.rows.reading import read_rows
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.store import ranges
from chunkwise.pipeline.store.cached import DamagedError
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.targets.several_labels import SeveralLabels

WORDS = ["parcel", "lost", "refund", "café", "login", "reset", "card", "late"]
AWKWARD = [*WORDS, '"quoted"', "a,b", "\n", "\r\n", '","', '"\n"', "one,two\nthree,four\n", "\t"]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(piecewise, "LEAST_PIECE_BYTES", 5000)
    monkeypatch.setattr(cuts, "_HEAD_BYTES", 4096)
    monkeypatch.setattr(ranges, "STRIDE_BYTES", 4096)


def tickets(count=600, words=WORDS, seed=0):
    chance = random.Random(seed)
    return [
        (
            f"ticket {number} {' '.join(chance.choices(words, k=6))}",
            chance.choice(["billing", "login", "post"]),
        )
        for number in range(count)
    ]


def table(rows, names=("text", "label"), **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([names, *rows] if names else rows)
    return text.getvalue()


def saved(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


class Counting(InProcess):
    def __init__(self):
        self.names = []

    def submit(self, name, function, *arguments, **options):
        self.names.append(function.__name__)
        return function(*arguments)


def read(source, test, settings, store, executor):
    snapshots = [each and take_snapshot(str(Path(each).absolute()), store) for each in (source, test)]
    try:
        rows = read_rows(*snapshots, DataSettings(**settings), store, executor)
    except InputError as error:
        return str(error)
    index, every = rows.index(), np.arange(sum(rows.part_rows))
    summary = structs.asdict(rows) | {"warnings": sorted(rows.warnings)}
    return (
        {name: value for name, value in summary.items() if name[:5] not in ("part_", "folde", "snaps")},
        {name: array.tolist() for name, array in index.items()},
        [list(rows.gather(every, as_read)) for as_read in (True, False)],
        list(rows.gather(every[::-7])),
    )


@pytest.fixture
def both(monkeypatch, tmp_path):
    """Read both ways, and require the same rows or error. Return that, and how many pieces gave it."""

    def compare(source, test=None, root=None, **settings):
        found = read(source, test, settings, Store(root or str(tmp_path / "pieces")), executor := Counting())
        with monkeypatch.context() as patch:
            patch.setattr(piecewise, "LEAST_PIECE_BYTES", 1 << 40)
            assert found == read(source, test, settings, Store(str(tmp_path / "whole")), InProcess())
        return found, 0 if "_read_in_one_go" in executor.names else executor.names.count("_read")

    return compare


@pytest.mark.parametrize("seed", range(6))
def test_quoted_line_breaks_never_cut_a_row(both, seed):
    dialect = {
        "delimiter": ",;\t"[seed % 3],
        "lineterminator": ["\n", "\r\n"][seed % 2],
        "quoting": csv.QUOTE_ALL if seed > 3 else csv.QUOTE_MINIMAL,
    }
    (summary, *_), pieces = both(saved("rows.csv", table(tickets(words=AWKWARD, seed=seed), **dialect)))
    assert summary["counts"].total == 600
    assert pieces > 4


def parquet(rows):
    columns = pa.table(dict(zip(("text", "label"), zip(*rows, strict=True), strict=True)))
    pq.write_table(columns, file := io.BytesIO(), row_group_size=50, compression="none")
    return file.getvalue()


ROWS = tickets()
FORMS = {
    "titled.csv": "\ufeffTickets of May\n\n" + table(ROWS).rstrip(),
    "headerless.csv": table(ROWS, None),
    "stray-marks.csv": "text,label\n" + "".join(f'{text} 5" disk,{label}\n' for text, label in ROWS),
    "bare.tsv": "text\tlabel\n" + "".join(f'"{text}" she said\t{label}\n' for text, label in ROWS),
    "short-rows.csv": table(ROWS, ("text", "label", "note")),
    "rows.jsonl": "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in ROWS),
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "rows.libsvm": "".join(f"{at % 2} 1:{at} 7:0.25 9:{at % 7}.5 12:1 15:2 18:3\n" for at in range(900)),
    "rows.parquet": parquet(ROWS),
    "rows.csv.gz": gzip.compress(table(tickets(2500)).encode()),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_format_is_cut(both, name):
    found, pieces = both(saved(name, FORMS[name]))
    assert not isinstance(found, str)
    assert pieces > 3


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
@pytest.mark.parametrize("holds", ["tables", "texts"])
def test_a_folder_or_an_archive_is_shared_out_by_file(both, packing, holds):
    if holds == "tables":
        saved("source/train/large.csv", table(tickets(2000)))
        for day in range(4):
            saved(f"source/{'test' if day else 'train'}/day-{day}.csv", table(tickets(60, seed=day + 1)))
    else:
        for number, (text, label) in enumerate(tickets(60)):
            noise = random.Random(number).randbytes(200).hex()
            saved(
                f"source/{label}/{number}.txt", f"{text} {noise}".encode("cp1252" if number % 20 else "utf-8")
            )
    found, pieces = both(shutil.make_archive("packed", packing, "source") if packing else "source")
    assert not isinstance(found, str)
    assert pieces > 3


@pytest.mark.parametrize("most", [150, 20_000])
def test_the_pile_is_drawn_from_all_pieces(both, monkeypatch, most):
    monkeypatch.setattr(pile, "MOST_ROWS", most)
    # Whole pieces have no label, and the later ones repeat a labelled text and an unlabelled one.
    unlabelled = [(f"new {text}", "") for text, _ in tickets(900, seed=1)]
    rows = [*unlabelled[:500], *ROWS, *unlabelled[499:], (ROWS[0][0], "")]
    (summary, *_), pieces = both(saved("rows.csv", table(rows)), use_unlabelled=True)
    assert summary["counts"].total == 600
    assert min(most, 900) - 1 <= summary["pile_rows"] <= min(most, 900)
    assert pieces > 4


def test_the_split_and_the_audit_see_all_pieces(both):
    rows = [
        (
            text,
            label.upper() if at > 550 else label,
            at % 500,
            f"g{at % 90}",
            f"{at % 28 + 1}/3/2024",
            1 + at % 3,
        )
        for at, (text, label) in enumerate([*ROWS, *ROWS[:20], ("Subject: a\n\n> quoted\nnew", "rare")])
    ]
    source = saved("rows.csv", table(rows, ("text", "label", "id", "group", "time", "weight")))
    columns = {f"{role}_column": role for role in ("id", "group", "time", "weight")}
    (summary, *_), pieces = both(source, strip_mail=True, **columns)
    assert summary["counts"].total == 500
    assert pieces > 4


def test_short_rows_count_as_much_as_long_ones_in_the_look_for_leaks(both, monkeypatch):
    monkeypatch.setattr(leaks, "SAMPLE_ROWS", 100)
    rows = [(f"{label} {at}" if at < 450 else text * 9, label) for at, (text, label) in enumerate(ROWS)]
    (summary, *_), pieces = both(saved("rows.csv", table(rows)))
    assert any(leaks.LEAK_WARNING in warning for warning in summary["warnings"])
    assert pieces > 9


def test_a_test_file_is_read_in_pieces_too(both):
    test = table([(label, text) for text, label in tickets(seed=1)], ("label", "text"))
    (summary, *_), pieces = both(saved("train.csv", table(ROWS)), saved("test.csv", test))
    assert summary["counts"].test == 600
    assert pieces > 9


def test_a_skipped_row_is_reported_with_its_line_in_the_file(both):
    rows = [(f"{text}\r\nmore", "" if at in (400, 580) else label) for at, (text, label) in enumerate(ROWS)]
    (summary, *_), pieces = both(saved("rows.csv", table(rows)))
    assert (
        "Skipped 2 of 600 rows with no label or no text (rows.csv, line 802: the label is empty)."
        in summary["warnings"]
    )
    assert pieces > 4


@pytest.mark.parametrize("form", ["joined late", "lists", "marks"])
def test_several_labels_are_judged_by_the_whole_file(both, form):
    if form == "lists":
        lines = (json.dumps({"text": text, "label": [label, "urgent"]}) + "\n" for text, label in ROWS)
        (summary, *_), pieces = both(saved("rows.jsonl", "".join(lines)))
    elif form == "marks":
        rows = [(text, at % 2, at % 3 // 2, 1 if at > 590 else "") for at, (text, _) in enumerate(ROWS)]
        source = saved("rows.csv", table(rows, ("text", "billing", "post", "urgent")))
        (summary, *_), pieces = both(source, multi_label=True)
    else:
        rows = [(text, f"{label}|urgent" if at > 590 else label) for at, (text, label) in enumerate(ROWS)]
        (summary, *_), pieces = both(
            saved("rows.csv", table(rows)), saved("test.csv", table(rows[::2])), multi_label=True
        )
    assert isinstance(summary["target"], SeveralLabels)
    assert "urgent" in summary["labels"]
    assert pieces > 3


LATE = {
    "another encoding": table([(text.replace("é", "e"), label) for text, label in ROWS]).encode()
    + b"caf\xe9,post\n",
    "backslash escapes": table(ROWS) + '"she said \\"hello\\" twice",post\n',
    "no quoting": table(ROWS, delimiter="\t") + '"late\tpost\nlost"\tpost\n',
    "a cell longer than the search": table([*ROWS[:99], ("line,post\n" * 9000, "post"), *ROWS[99:]]),
    "a row of several labels": table([*ROWS, ("both", '["post", "login"]')]),
    "an open quote": table(ROWS[:400]) + '"never closed,post\n' + table(ROWS[400:], None),
    "a wide row": table([*ROWS[:500], ("a", "b", "c"), *ROWS[500:]]),
    "a combination": table([*ROWS, ("both", "post|login")]),
}


@pytest.mark.parametrize("what", LATE)
def test_what_shows_only_late_is_left_to_one_worker(both, logged, what):
    _, pieces = both(saved("rows.csv", LATE[what]))
    assert not pieces
    assert "rows.csv cannot be read in pieces" in logged.text


def test_a_decimal_comma_in_one_piece_holds_for_the_others(both):
    rows = [
        ("2,5" if at == 0 else f"{at % 9 + 1}.234" if at > 1500 else at, at % 2, "x" * 20)
        for at in range(2000)
    ]
    source = saved("rows.csv", table(rows, ("price", "label", "shop")))
    (_, _, (inputs, _), _), _ = both(source, numeric_columns="price", categorical_columns="shop")
    assert inputs[-1].startswith(b"2234\t")


def click_log(rows=300, separator="\t", ending="\n"):
    chance = random.Random(0)
    return "".join(
        separator.join(
            [
                str(chance.randrange(2)),
                *(str(chance.randrange(99)) for _ in range(13)),
                *(chance.randbytes(4).hex() for _ in range(26)),
            ]
        )
        + ending
        for _ in range(rows)
    )


CLICK_HEADER = ",".join(["Label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))])


@pytest.mark.parametrize(
    "log",
    [
        click_log(),
        f"{CLICK_HEADER}\r\n{click_log(separator=',', ending=chr(13) + chr(10))}".rstrip(),
        click_log().replace("\t7\t", "\t7.0\t", 1),
    ],
    ids=["tabs", "a header and commas", "one odd cell"],
)
def test_a_click_log_is_not_written_again(both, tmp_path, log):
    _, pieces = both(saved("clicks.txt", log))
    assert pieces > 9
    assert sum(path.stat().st_size for path in tmp_path.glob("pieces/rows/*/part-*")) < len(log) / 5


def test_a_worker_fetches_only_the_strides_that_it_reads(both, s3, home):
    both(saved("clicks.txt", click_log(100)), root="s3://bucket/work")
    shutil.rmtree(home / "mirror")
    snapshot = take_snapshot(str(Path("clicks.txt").absolute()), Store("s3://bucket/work"))
    assert ranges.Ranges(snapshot.url).view(4000, 4200).tobytes() == click_log(100)[4000:4200].encode()
    assert [path.stat().st_size for path in home.glob("mirror/[!.]*")] == [4096, 4096]


@pytest.mark.parametrize("damaged", ["content", ".content.strides"])
def test_a_range_is_checked(damaged):
    snapshot = take_snapshot(str(Path(saved("clicks.txt", log := click_log(100))).absolute()), Store())
    content = bytearray((path := Path(snapshot.url).with_name(damaged)).read_bytes())
    content[5] ^= 1
    path.write_bytes(content)
    if damaged == "content":
        with pytest.raises(DamagedError):
            ranges.Ranges(snapshot.url).view(10, 5000)
    else:
        assert ranges.Ranges(snapshot.url).view(10, 5000).tobytes() == log[10:5000].encode()


def test_a_run_in_pieces_has_the_same_weights_and_scores(registry, monkeypatch):
    source = saved("rows.csv", table(data.tickets(900)))
    in_pieces = train(source, name="pieces")
    monkeypatch.setattr(piecewise, "LEAST_PIECE_BYTES", 1 << 40)
    shutil.rmtree(Store().root)
    whole = train(source, name="whole")
    assert [in_pieces[key] == whole[key] for key in ("weights_sha256", "test", "rows")] == [True] * 3
