"""The same rows in many forms, and what `check` makes of them."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.survey import Survey
from support.data import tickets

ROWS = [*tickets(60), ('a "quoted", café;\nsecond line', "billing")]
ONE_LINE_ROWS = [(text.replace("\n", " "), label) for text, label in ROWS]


def summary(name, content=None, test=None, **settings):
    if content is not None:
        write(name, content)
    with open_source(str(name)) as source, open_source(str(test or name)) as other:
        return to_plain(Survey(source, other if test else None, DataSettings(**settings)).result)


def rows_in(name, **form):
    """Return each row's cells as strings."""
    batches = read_batches(LocalSource(Path(name), str(name)), Reading(FormSettings(**form)))
    return [row for batch in batches for row in zip(*map(batch.strings, batch.names), strict=True)]


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def clean_fingerprint(rows=ROWS):
    return summary("clean.csv", table(rows))["fingerprint"]


def table(rows=ROWS, header=("text", "label"), **dialect):
    content = io.StringIO()
    csv.writer(content, **dialect).writerows([header, *rows] if header else rows)
    return content.getvalue()


def objects(rows=ROWS):
    return [{"label": label, "text": text} for text, label in rows]


def json_lines(rows=ROWS):
    return "".join(json.dumps(row) + "\n" for row in objects(rows))


def parquet(rows=ROWS, header=("text", "label"), **options):
    content = io.BytesIO()
    pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), names=header), content, **options)
    return content.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def write_tree(root, rows, encoding="utf-8"):
    for number, (text, label) in enumerate(rows):
        write(Path(root, label, f"{number}.txt"), text.encode(encoding))
