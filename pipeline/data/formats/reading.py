"""The one reading path: any source, as batches of rows."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from enum import Enum, auto
from pkgutil import resolve_name
from typing import cast

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.formats.arff import ARFF_START, read_arff
from chunkwise.pipeline.data.formats.click_logs import HEAD_BYTES, is_click_log, read_click_log
from chunkwise.pipeline.data.formats.containers import Member, decompressed, open_members
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.csv_dialect import has_known_header, sample_lines, usual_width
from chunkwise.pipeline.data.formats.delimited import read_delimited, without_apostrophes
from chunkwise.pipeline.data.formats.file_rows import (
    image_batches,
    image_files,
    require_agreement,
    text_batches,
)
from chunkwise.pipeline.data.formats.image_lists import (
    ImageFinder,
    images_on_disk,
    may_list_images,
    wants_other_columns,
)
from chunkwise.pipeline.data.formats.image_sets import is_image_set, read_image_sets
from chunkwise.pipeline.data.formats.json_rows import read_json
from chunkwise.pipeline.data.formats.labelling.spacy_cats import refuse_doc_bin
from chunkwise.pipeline.data.formats.labelling.tools import Table, converted
from chunkwise.pipeline.data.formats.layout import (
    Placed,
    Shape,
    find_layout,
    image_layout,
    partition_values,
    placed_tables,
    words_of,
)
from chunkwise.pipeline.data.formats.libsvm import is_libsvm, read_libsvm
from chunkwise.pipeline.data.formats.nested import with_nested_fields
from chunkwise.pipeline.data.formats.plain_lines import (
    has_labels_first,
    is_fasttext,
    read_fasttext,
    read_labels_first,
    read_plain_lines,
)
from chunkwise.pipeline.data.formats.rasa import RASA_KEY, read_rasa
from chunkwise.pipeline.data.formats.text_files import TextFile
from chunkwise.pipeline.data.formats.unread import refuse_binary_format, refuse_by_ending
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.kinds.column_contents import LETTER, is_varied
from chunkwise.pipeline.kinds.image import IMAGE_SUFFIXES, image_ending
from chunkwise.pipeline.kinds.numbers import DecimalMark

Reader = Callable[[Member, Reading], Iterator[Batch]]

# For each file ending, the function that reads it, as "module:function" within this package. A new format
# needs only its line here.
READERS = {
    ".csv": "delimited:read_delimited",
    ".tsv": "delimited:read_delimited",
    ".psv": "delimited:read_delimited",
    ".jsonl": "json_rows:read_json",
    ".ndjson": "json_rows:read_json",
    ".parquet": "parquet:read_parquet",
    ".xlsx": "workbooks:read_workbook",
    ".xls": "workbooks:read_workbook",
    ".ods": "workbooks:read_workbook",
    ".arff": "arff:read_arff",
    ".libsvm": "libsvm:read_libsvm",
    ".svm": "libsvm:read_libsvm",
}
# Files with these endings often hold something else, such as JSON or a login page, so their content decides.
_WORKBOOKS = {".xlsx", ".xls", ".ods"}
_OFTEN_MISNAMED = {".csv", ".tsv", ".psv", ".jsonl", ".ndjson", ".parquet", ".libsvm", ".svm", *_WORKBOOKS}
_SIDE_FILES = {".xls", ".ods", ".arff"}  # Beside a CSV file, these are usually its codebook or its copy.
_LISTS = {*READERS, ".json"}  # Such a file may name images.
_ENDING_BY_FIRST_BYTES = {b"PAR1": ".parquet", b"PK\x03\x04": ".xlsx", b"\xd0\xcf\x11\xe0": ".xls"}
_JSON_START = re.compile(r'(\[\s*)?\{\s*"|\[\s*\]|\[\s*\[\s*"')
_WEB_PAGE = re.compile(r"<(!doctype html|html|head|\?xml)", re.IGNORECASE)
_FEWEST_LINES = 3  # Fewer may have the same number of commas by chance.
_SPARK_PART = re.compile(r"part-\d.*|\d+_\d+")


class Holding(Enum):
    """What the files of a source are."""

    TABLES = auto()
    TEXTS = auto()  # one in each file
    IMAGES = auto()
    IMAGE_SETS = auto()


def read_batches(
    source: LocalSource, reading: Reading, prefer_test: bool = False
) -> Generator[Batch, None, None]:
    """Yield every row of a source. With `prefer_test`, yield only its test part, if it has one."""
    reading.prefers_test = prefer_test
    with with_its_images(source, reading) as whole, open_members(whole.path, whole.name) as members:
        holding, files = data_files(members, source.name, reading)
        if holding is Holding.IMAGE_SETS:
            yield from read_image_sets(members, reading)
        elif holding is Holding.IMAGES:
            yield from image_batches(files, source.name)
        elif holding is Holding.TEXTS:
            yield from text_batches(files, source.name, reading)
            reading.warn_of_western_texts(source.name)
        else:
            yield from converted(lambda: tables_of(files, reading), source.name, reading)


@contextmanager
def with_its_images(source: LocalSource, reading: Reading) -> Iterator[LocalSource]:
    """For a table of image files, give a folder of the table's name, with links to it and to them."""
    images = {}
    if source.is_original and may_list_images(source.path, reading):
        with open_members(source.path, source.name) as members:
            if [member.path for member in members] == [(source.name,)] and members[0].suffix in _LISTS:
                images = images_on_disk(source.path, _rows_of(Placed(members[0], False), reading))
    if not images:
        yield source
        return
    with temporary_folder() as scratch:
        for parts, target in {(source.name,): source.path.absolute(), **images}.items():
            link = scratch.joinpath(source.name, *parts)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        yield LocalSource(scratch / source.name, source.name)


def data_files(members: list[Member], name: str, reading: Reading) -> tuple[Holding, list[Placed]]:
    """Return the files that are to be read, in their order."""
    if any(is_image_set(member.path[-1]) for member in members):
        return Holding.IMAGE_SETS, []
    images = [member for member in members if member.suffix in IMAGE_SUFFIXES]
    if wants_other_columns(reading) and any(member.suffix in _LISTS for member in members):
        images = []
    is_list = bool(images) and any(each.path == (name,) and each.suffix in _LISTS for each in members)
    is_one_image = len(members) == 1 and bool(image_ending(members[0].head()))
    if len(images) > len(members) / 2 or is_list or is_one_image:
        holding, files = Holding.IMAGES, _image_files(images or members, members, name, reading, is_list)
    else:
        has_plain_tables = {each.suffix for each in members} & (READERS.keys() - _WORKBOOKS - _SIDE_FILES)
        endings = READERS.keys() - _SIDE_FILES if has_plain_tables else READERS.keys()
        files, are_tables = find_layout(members, endings, lambda member: _shape_of(member, reading), reading)
        holding = Holding.TABLES if are_tables else Holding.TEXTS
    if not files:
        held = listed(["/".join(member.path) for member in members])
        remedy = f" If one of its files has the rows, give that file: {held}." if members else ""
        raise InputError(
            f"{name} holds no data. Expected {', '.join(READERS)}, .json or fastText files, or a text file "
            f"or a folder of them for each label. Folders named train and test give no labels.{remedy}"
        )
    if reading.prefers_test:
        files = [placed for placed in files if placed.is_test] or files
    if holding is Holding.TABLES and reading.needs_labels:
        # The first file settles the columns, and a test part may lack some.
        files.sort(key=lambda placed: placed.is_test)
    return holding, files


def _image_files(
    images: list[Member], members: list[Member], name: str, reading: Reading, is_list: bool
) -> list[Placed]:
    """With `is_list`, the user gave a table. Otherwise the labels may be in folders, in tables or in both."""
    in_folders, in_tables = [] if is_list else image_layout(images, reading), []
    tables = [each for each in members if each.suffix in _LISTS]
    if not is_list:  # A contest's sample submission names the test images, with made-up labels.
        tables = [each for each in tables if "submission" not in words_of(each.name)]
    if tables and (is_list or reading.needs_labels):
        has_label_folders = len({each.label for each in in_folders}) > 1 and not reading.label_flag()
        finder = ImageFinder(images, reading, has_label_folders)
        for table in sorted(placed_tables(tables), key=lambda each: each.is_test):
            in_tables += finder.listed(table, _rows_of(table, reading))
        if in_tables and has_label_folders:
            require_agreement(in_folders, in_tables)
            in_tables = []
    return image_files(in_folders, in_tables, members, name, reading)


def _rows_of(table: Placed, reading: Reading) -> Iterator[Batch]:
    for each in tables_of([table], replace(reading, known_names=[], needs_labels=True, files={})):
        yield from each.batches


def tables_of(files: list[Placed], reading: Reading) -> Iterator[Table]:
    """Each table must be read before the next is asked for, which removes its unpacked copy."""
    for placed in files:
        with decompressed(placed.member) as member:
            read = reader_of(placed._replace(member=member), reading)
            with table_of(read(member, reading), read, placed, reading) as table:
                yield table


def reader_of(placed: Placed, reading: Reading) -> Reader:
    is_table = reading.needs_labels or reading.form.separator or reading.form.header is not None
    fallback = read_delimited if is_table else read_plain_lines
    return read_plain_lines if placed.label else _reader_of(placed.member, reading) or fallback


@contextmanager
def table_of(batches: Iterator[Batch], read: Reader, placed: Placed, reading: Reading) -> Iterator[Table]:
    """Add what the file's place and the flags say to the batches. `read` is the reader of their format."""
    batches = _placed_batches(batches, placed, reading)
    if read is read_delimited or placed.member.suffix in _WORKBOOKS:
        batches = map(without_apostrophes, batches)
    guesses_for = reading if reading.needs_labels and not reading.known_names else None
    with closing(with_nested_fields(batches, reading.expected_names(), guesses_for)) as whole:
        yield Table(whole, read is read_json)


def _placed_batches(batches: Iterator[Batch], placed: Placed, reading: Reading) -> Iterator[Batch]:
    mark = DecimalMark(reading.form.decimal)
    partitions = partition_values(placed.member) | ({"label": placed.label} if placed.label else {})
    for batch in batches:
        mark.may_be_comma |= reading.form_of(batch.file).separator == ";"
        if placed.label:  # A blank line is no row that lacks its text.
            batch = batch.take([row for row, text in enumerate(batch.strings("text")) if text.strip()])
        more = {name: [value] * len(batch) for name, value in partitions.items() if name not in batch.columns}
        yield replace(
            batch, columns=batch.columns | more, is_test=placed.is_test or batch.is_test, decimal_mark=mark
        )


def _reader_of(member: Member, reading: Reading) -> Reader | None:
    """Choose a reader by the content where that is certain, else by the name, else by the first lines."""
    if member.suffix in READERS.keys() - _OFTEN_MISNAMED:  # A newly added format is trusted by its ending.
        return _reader_for(member.suffix)
    head = member.head()
    if member.suffix == ".spacy" and head.startswith(b"x"):  # A DocBin is packed with zlib.
        return refuse_doc_bin
    refuse_binary_format(member, head)
    for first_bytes, ending in _ENDING_BY_FIRST_BYTES.items():
        if head.startswith(first_bytes):
            refuse_by_ending(member)  # Word's files begin as Excel's do.
            return _reader_for(ending)
    form = reading.form
    if not (form.separator or form.skip_lines or form.header) and is_click_log(member.head(HEAD_BYTES)):
        return read_click_log
    file = TextFile(member, reading)
    with file.open() as text:
        text.reconfigure(errors="replace")  # A web page may be in any encoding.
        start = text.read(1 << 12).lstrip()
    if _WEB_PAGE.match(start):
        raise InputError(
            f"{member.shown} is a web page or XML, which is not read. Is it a login or error page?"
        )
    if _JSON_START.match(start) or member.suffix == ".json":
        return read_json
    if ARFF_START.match(start):
        return read_arff
    if RASA_KEY.search(start) and (member.suffix in (".yml", ".yaml") or start.startswith("version:")):
        return read_rasa
    if not form.separator:
        refuse_by_ending(member)
    # Many programs give text with tabs the ending .xls.
    is_named_csv = READERS.get(member.suffix) == READERS[".csv"] or member.suffix == ".xls"
    if member.suffix in READERS and not is_named_csv:
        return _reader_for(member.suffix)
    sample = sample_lines(file.lines(form.skip_lines or 0))
    if is_named_csv:
        return _reader_of_csv(sample, reading)
    if is_fasttext(sample):
        return read_fasttext
    if is_libsvm(sample):
        return read_libsvm
    if has_known_header(sample, reading):
        return read_delimited
    return read_labels_first if has_labels_first(sample, reading) else None


def _reader_of_csv(sample: list[str], reading: Reading) -> Reader:
    """People also give this ending to lines that have a label and a text."""
    read: Reader
    if all(line.startswith("__label__") for line in sample[:5]) and _is_pairs(sample):
        read = read_fasttext
    elif has_labels_first(sample, reading):
        read = read_labels_first
    else:
        return read_delimited
    return read_delimited if reading.form.named_columns() or has_known_header(sample, reading) else read


def _is_pairs(sample: list[str]) -> bool:
    """A third column could be an id, which must not become part of the text."""
    return bool(sample) and (usual_width(sample) or 2) == 2


def _reader_for(ending: str) -> Reader:
    return cast(Reader, resolve_name(f"{__package__}.{READERS[ending]}"))


def _shape_of(packed: Member, reading: Reading) -> Shape:
    if _SPARK_PART.fullmatch(packed.path[-1]) and (len(packed.path) == 1 or partition_values(packed)):
        return Shape.TABLE if not packed.suffix or packed.path[-1].startswith("part-") else Shape.OTHER
    quiet = Reading(reading.form, reading.known_names, reading.needs_labels)
    try:
        with decompressed(packed) as member:
            if (read := _reader_of(member, quiet)) and read is not read_labels_first:
                return Shape.TABLE
            sample = [line for line in sample_lines(TextFile(member, quiet).lines()) if line.strip()]
    except InputError:
        return Shape.OTHER
    if read or reading.form.separator or (sample[_FEWEST_LINES:] and usual_width(sample)):
        return Shape.CELLS
    has_letters = sum(map(bool, map(LETTER.search, sample))) > len(sample) / 2
    return Shape.TEXTS if has_letters and is_varied(sample) else Shape.OTHER
