"""For each stated limit, a source whose size is a given share of it."""

import gzip
import io
import json
import zipfile
import zlib
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from support.forms import ROWS, parquet, table, workbook, zstd

MEGABYTE = 1 << 20


class Limit(NamedTuple):
    make: object  # It takes the share, and returns the file's content.
    message: str
    flags: tuple = ()


def words(share, between=" "):
    return f"word{between}" * int(share * (1 << 24) / 5)


def with_row(share, between=" "):
    return [*ROWS, (words(share, between), "login")]


def json_with(cell):
    return "".join(f'{{"text": "ticket {n}", "label": "{n % 2}", "more": {cell}}}\n' for n in range(40))


def nested(share):
    return json_with("[" * int(share * 99) + "]" * int(share * 99))


def wide(share):
    more = range(int(share * 10_000) - 2)
    return [("text", "label", *map("c{}".format, more)), *((*row, *(0 for _ in more)) for row in ROWS[:20])]


def wide_json(share):
    header, *rows = wide(share)
    return "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)


def one_megabyte_row():
    return b"a" * (MEGABYTE - 7) + b",login\n"


def packed(compress, share):
    """Compressed pieces may follow one another, which spares compressing them all."""
    return compress(b"text,label\n") + compress(one_megabyte_row()) * int(share * 256)


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in files.items():
            archive.writestr(name, own)
    return content.getvalue()


def repeating_parquet(share):
    texts = pa.DictionaryArray.from_arrays([0] * int(share * 256), [one_megabyte_row().decode()])
    pq.write_table(pa.table({"text": texts, "label": ["login"] * len(texts)}), content := io.BytesIO())
    return content.getvalue()


def workbook_with(cell):
    """openpyxl would cut a long cell short, so it is put into the file's XML."""
    with zipfile.ZipFile(io.BytesIO(workbook(rows=[("text", "label"), *ROWS, ("CELL", "login")]))) as book:
        return zipped({name: book.read(name).replace(b"CELL", cell.encode()) for name in book.namelist()})


def repeating_workbook(share):
    """One long text is stored once, and shown in many cells."""
    rows = [("text", "label"), *ROWS, *[("CELL", "login")] * int(share * 256)]
    with zipfile.ZipFile(io.BytesIO(workbook(rows=rows))) as book:
        cell = b"word " * (MEGABYTE // 5)
        return zipped({name: book.read(name).replace(b"CELL", cell) for name in book.namelist()})


def black_png(pixels):
    def chunk(kind, content):
        return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)

    height = pixels // 8000
    header = (8000).to_bytes(4) + height.to_bytes(4) + bytes([1, 0, 0, 0, 0])
    chunks = (
        chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(bytes(1001 * height))) + chunk(b"IEND", b"")
    )
    return b"\x89PNG\r\n\x1a\n" + chunks


def images(first):
    return zipped({"cats/1.png": first, "dogs/1.png": black_png(8000)})


LONG = "at most 16,777,216 characters"
WIDE, EXPANDS = "at most 10,000 columns", "expands to over 500 times"
LIMITS = {
    "long-line.csv": Limit(lambda share: table() + f"{words(share)},login\n", LONG),
    "long-cell.csv": Limit(
        lambda share: (
            table() + '"' + words(share / 20, "\n").replace("\n", " word" * 19 + "\n") + '",login\n'
        ),
        LONG,
    ),
    "long-line.txt": Limit(lambda share: f"__label__a short\n__label__b {words(share)}\n", LONG),
    "long-line.jsonl": Limit(
        lambda share: json_with("0") + json.dumps({"text": words(share), "label": "0"}), LONG
    ),
    "long-row.json": Limit(lambda share: json.dumps([{"text": words(share), "label": "0"}]), LONG),
    "long-row.parquet": Limit(lambda share: parquet(with_row(share)), LONG),
    "long-row.xlsx": Limit(lambda share: workbook_with(words(share)), LONG),
    "long-file.zip": Limit(lambda share: zipped({"a/1.txt": words(share), "b/1.txt": "short"}), LONG),
    "nested.jsonl": Limit(nested, "beyond 100 levels"),
    "expanding.csv.gz": Limit(lambda share: packed(gzip.compress, share), EXPANDS),
    "expanding.csv.zst": Limit(lambda share: packed(zstd, share), EXPANDS),
    "expanding.zip": Limit(lambda share: zipped({"rows.csv.gz": packed(gzip.compress, share)}), EXPANDS),
    "expanding.parquet": Limit(repeating_parquet, EXPANDS),
    "expanding.xlsx": Limit(repeating_workbook, EXPANDS),
    "many-pixels.zip": Limit(lambda share: images(black_png(int(share * 50e6))), "over 50,000,000 pixels"),
    "large-image.zip": Limit(
        lambda share: images(black_png(8000) + bytes(int(share * 16 * MEGABYTE))), "at most 16 MB"
    ),
    "wide.csv": Limit(lambda share: table(wide(share), None), WIDE),
    "wide.jsonl": Limit(wide_json, WIDE),
    "wide.parquet": Limit(lambda share: parquet(wide(share)[1:], wide(share)[0]), WIDE),
    "many-labels.csv": Limit(
        lambda share: table([(f"ticket {n}", f"queue {n // 3}") for n in range(int(share * 15_000))]),
        "over 5,000 labels",
    ),
    "many-labels-a-row.csv": Limit(
        lambda share: table([*ROWS, ("all", "|".join(map("tag {}".format, range(int(share * 100)))))]),
        "at most 100 labels",
        ("--multi-label",),
    ),
}
