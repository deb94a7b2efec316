"""Arrow's reading of large files gives what the csv module gives: cells, places and errors."""

import csv
import io
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.formats import delimited, large_csv
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.kinds import batches

CELL = st.text('ab é€,"\r\n\t', max_size=6) | st.sampled_from(["", "x" * 63, '"' * 70, "word " * 40])
FAULT = st.sampled_from(['"', ",", "\r", "\n", "\r\n", "\0", '""', "\x1a", "\ufeff", "x" * 1000])


def read(name, is_large, **form):
    """Its rows or its error, and how many of the rows Arrow gave."""
    rows, by_arrow, usual_batches = [], [], large_csv.usual_batches

    def counted(*arguments):
        stop = yield from usual_batches(*arguments)
        by_arrow.extend(rows)
        return stop

    with (
        mock.patch.object(delimited, "LARGE_BYTES", 1 if is_large else 1 << 23),
        mock.patch.object(large_csv, "usual_batches", counted),
        mock.patch.multiple(batches, BATCH_ROWS=4, BATCH_CHARACTERS=300),
    ):
        try:
            for batch in read_batches(LocalSource(Path(name), name), Reading(FormSettings(**form))):
                rows += zip(batch.places, *batch.columns.values(), strict=True)
        except InputError as error:
            return str(error), len(by_arrow)
    return rows, len(by_arrow)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("id", "text", "label"), *[("1", "a text", "a")] * 40, *rows])
    return text.getvalue()


@settings(derandomize=True, deadline=None, database=None, max_examples=250)
@given(
    st.lists(st.tuples(CELL, CELL, CELL), min_size=8, max_size=20),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.lists(st.tuples(st.floats(0.4, 1), FAULT), max_size=1),
)
def test_any_csv_file_sound_or_damaged(rows, ending, quotes, faults):
    text = table(rows, lineterminator=ending)
    for share, fault in faults:
        text = text[: int(share * len(text))] + fault + text[int(share * len(text)) :]
    Path("rows.csv").write_bytes(text.encode())
    form = {"separator": ",", "header": True, "quotes": quotes, "skip_lines": 0}
    assert read("rows.csv", True, **form)[0] == read("rows.csv", False, **form)[0]


@pytest.mark.parametrize("start", ["", "\ufeff", "Export of März\n\n", "sep=;\n"])
@pytest.mark.parametrize("packing", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_nearly_all_of_a_usual_file_is_read_by_arrow(start, packing):
    rows = [(number, f'é "{number}";\r\n\r' + "long " * number, "b") for number in range(50)]
    with zipfile.ZipFile("rows.zip", "w", packing) as archive:
        archive.writestr("rows.csv", start + table(rows, delimiter=";").replace("b\r\n", "b\r\n\r\n", 3))
    found, by_arrow = read("rows.zip", True)
    assert (found, 0) == read("rows.zip", False)
    assert [row[2] for row in found[40:]] == [row[1] for row in rows]
    assert by_arrow >= 86


def test_a_byte_that_is_not_of_the_named_encoding_is_refused():
    Path("rows.csv").write_bytes(table([(1, "text", "a")] * 9000 + [(1, "é", "a")] * 20).encode("cp1252"))
    message, by_arrow = read("rows.csv", True, encoding="utf-8")
    assert message.startswith("rows.csv, line 9042: this is not UTF-8")
    assert by_arrow > 9000


def test_a_quote_left_open_in_the_last_column_swallows_no_rows():
    Path("rows.csv").write_text(table([(1, "text", "a")] * 50) + '2,text,"open\n' + "3,text,a\n" * 50)
    message, by_arrow = read("rows.csv", True)
    assert message.startswith("rows.csv, line 92: a quoted cell is not closed")
    assert by_arrow == 90
