"""One text a line: bare, after its label, or with fastText's `__label__` words."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.csv_dialect import Dialect, sample_lines, usual_width
from chunkwise.pipeline.data.formats.grids import known_names
from chunkwise.pipeline.data.formats.text_files import TextFile
from chunkwise.pipeline.kinds.batches import MOST_ROW_CHARACTERS, Batch, Record, in_batches

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_GLUE = re.compile(r",?__label__")
_SEPARATOR_AFTER_LABELS = re.compile(r"\s*__label__\S*?([,;|])(?!\s*__label__)")
_LABEL_THEN_TEXT = re.compile(r"\s*([^\s,;|]{1,60}) +([^\s,;|]+)")
_CODE = re.compile(r"[-+]?\d{1,4}(\.\d+)?|[^\W\d]\w*([_:./]\w+)+")  # such as 1, card_arrival or LOC:city
# doccano puts its comments after the text, and quotes a line as a CSV cell if it has a comma or a line break.
_COMMENTS = re.compile(r"(?<!\S)__comment__.*", re.DOTALL)
_QUOTED_START = re.compile(r'"__label__(?:[^"]|"")*+"?\s*')


def read_plain_lines(member: Member, reading: Reading) -> Iterator[Batch]:
    reading.note(member.shown, format="one text a line")
    lines = enumerate(TextFile(member, reading).lines(), 1)
    return in_batches(
        ((number, {"text": line.rstrip("\r\n")}, len(line)) for number, line in lines), member.shown
    )


def has_labels_first(sample: list[str], reading: Reading) -> bool:
    """Tell whether each line is a label, a space and a text. Sentences repeat their first words too, so
    the labels must look like codes, or a new sentence must start after them."""
    if reading.form.separator:
        return reading.form.separator == " " and not Dialect(" ").fits(sample, is_sample=True)
    if not reading.needs_labels:
        return False
    lines = [line for line in sample if line.strip()]
    starts = [found.groups() for line in lines if (found := _LABEL_THEN_TEXT.match(line))]
    counts = Counter(first for first, _ in starts)
    if sum(rows for rows in counts.values() if rows > 1) <= 0.9 * len(lines):
        return False
    codes = sum(rows for first, rows in counts.items() if _CODE.fullmatch(first))
    # `Dear Sir` is no label and text.
    sentences = sum(
        second.istitle() and second[1:] != "" and not (first.istitle() and first.isalpha())
        for first, second in starts
    )
    words = [word for line in lines for word in line[:200].split()[1:]]
    are_texts = sum(word[0].isalpha() for word in words) > len(words) / 2 and not usual_width(sample)
    return are_texts and (codes > 0.9 * len(lines) or sentences > len(lines) / 2)


def read_labels_first(member: Member, reading: Reading) -> Iterator[Batch]:
    reading.note(member.shown, format="a label, a space and a text")
    skipped, has_header = reading.form.skip_lines or 0, reading.form.header

    def records() -> Iterator[Record]:
        lines = enumerate(TextFile(member, reading).lines(skipped), skipped + 1)
        for row, (number, line) in enumerate(each for each in lines if each[1].strip()):
            label, text = [*line.strip().split(None, 1), ""][:2]
            if row or not (
                known_names([[label, text]], 0, reading) > 1 if has_header is None else has_header
            ):
                yield number, {"text": text, "label": label.removesuffix(":")}, len(line)

    return in_batches(records(), member.shown)


def is_fasttext(sample: Sequence[str]) -> bool:
    return any(FASTTEXT_LABEL.search(line) or _QUOTED_START.fullmatch(line) for line in sample[:5])


def read_fasttext(member: Member, reading: Reading) -> Iterator[Batch]:
    return fasttext_reader(member, reading)(member, reading)


def fasttext_reader(member: Member, reading: Reading) -> Callable[[Member, Reading], Iterator[Batch]]:
    """Return a reader for any lines of this file."""
    file = TextFile(member, reading)
    separator = (reading.form.separator or _separator_after_labels(file, member, reading)).strip()
    reading.note(member.shown, format="fastText", separator=separator or None)
    return partial(_read_fasttext_lines, separator)


def _read_fasttext_lines(separator: str, member: Member, reading: Reading) -> Iterator[Batch]:
    lines = _unquoted(TextFile(member, reading).lines(), member.shown)
    return in_batches((_record(number, _spaced(line, separator)) for number, line in lines), member.shown)


def _separator_after_labels(file: TextFile, member: Member, reading: Reading) -> str:
    """Find the comma of `__label__a,text`, where nearly every line has it."""
    lines = [line for line in sample_lines(file.lines()) if line.strip()]
    found = Counter(match[1] for line in lines if (match := _SEPARATOR_AFTER_LABELS.match(line)))
    for separator, rows in found.most_common(1):
        if rows > 0.9 * len(lines):
            reading.warn(
                f"{member.shown}: each label ends at the first {separator!r}. If that is part of the label, "
                "pass --separator space."
            )
            return separator
    return ""


def _spaced(line: str, separator: str) -> str:
    """Put a space in place of the separator after the labels. The text may be quoted as a CSV cell."""
    found = separator and re.match(rf"(\s*__label__\S*?){re.escape(separator)}(?!\s*__label__)", line)
    if not found:
        return line
    text = line[found.end() :].strip()
    if text[:1] == text[1:][-1:] == '"' and '"' not in text[1:-1].replace('""', ""):
        text = text[1:-1].replace('""', '"')
    return f"{found[1]} {text}"


def _unquoted(lines: Iterable[str], file: str) -> Iterator[tuple[int, str]]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if line.startswith('"') and _QUOTED_START.fullmatch(line):
            marks = line.count('"')
            while marks % 2:
                _, more = next(numbered, (0, ""))
                if not more or len(line) > MOST_ROW_CHARACTERS:
                    raise InputError(
                        f"{file}, line {number}: the quote is not closed. Is the file cut short?"
                    )
                line, marks = line + more, marks + more.count('"')
            line = line.rstrip()[1:].removesuffix('"').replace('""', '"')
        yield number, line


def _record(number: int, line: str) -> Record:
    if "__comment__" in line:
        line = _COMMENTS.sub("", line)
    labels = list(dict.fromkeys(each for word in FASTTEXT_LABEL.findall(line) for each in _GLUE.split(word)))
    label = labels if len(labels) > 1 else "".join(labels)
    return number, {"text": FASTTEXT_LABEL.sub("", line).strip(), "label": label}, len(line)
