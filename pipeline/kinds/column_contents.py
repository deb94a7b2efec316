"""What a column holds, judged by its cells: prose, names, dates, files or ids."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from chunkwise.pipeline.kinds.batches import Batch, plain_name

LETTER = re.compile(r"[^\W\d_]|[\U0001f300-\U0001faff]")  # or an emoji
TRAIN_WORDS, TEST_WORDS = {"train", "training"}, {"test", "testing"}
PART_WORDS = TRAIN_WORDS | TEST_WORDS | {"dev", "val", "valid", "validation"}  # Those join the training part.
_SAMPLE = 200
_MONTH = r"[^\W\d_]{3,10}\.?"
_DAY = (
    r"(?:19|20)\d\d[-/.年] ?[01]?\d(?:[-/.月] ?[0-3]?\d日?)?",
    r"[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?(?:19|20)?\d\d",
    rf"[0-3]?\d\.?[-/ ]{_MONTH}[-/ ](?:19|20)?\d\d",
    rf"{_MONTH} [0-3]?\d(?:,| [\d:]{{8}} \w+)? (?:19|20)\d\d",
    r"(?:19|20)\d\d[01]\d[0-3]\d",
    r"1[2-9]\d{6}00(?:000)?",  # a midnight, in seconds or milliseconds since 1970
)
_TIME = r"\d\d?:\d\d[\d:.]*(?: ?[AP]M)?(?: ?(?:[A-Z]{1,4}|[-+][\d:]{2,5}))?"
_DATE = re.compile(rf"(?:\w{{2,10}},? )?(?:{'|'.join(_DAY)})(?:(?:,? |T){_TIME})?|{_TIME}", re.IGNORECASE)
_YEAR = r"(?:FY ?)?(?:19|20)\d\d|FY ?\d\d"
_PART_OF_YEAR = (
    r"(?:Q|quarter ?)0?[1-4]|[1-4]Q|H[12]|(?:[CK]?W|wk|week|M|month) ?[0-5]?\d(?:-\d)?"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:t|uary|ruary|ch|il|e|y|ust|t?ember|ober)?\.?"
)
_PERIOD = re.compile(
    rf"(?:{_YEAR})[-/_. ]?(?:{_PART_OF_YEAR})|(?:{_PART_OF_YEAR}|[01]?\d(?=[-/.]))[-/_.,' ]*(?:{_YEAR})"
    rf"|(?:{_PART_OF_YEAR})[-/' ]+\d\d|\d\d[- ]?(?:{_PART_OF_YEAR})|FY ?\d+(?:[-/]\d+)?",
    re.IGNORECASE,
)
_BARE_PERIOD = re.compile(rf"\d\d?|{_YEAR}|{_PART_OF_YEAR}|(?:mon|tue|wed|thu|fri|sat|sun)\w*", re.IGNORECASE)
_PERIOD_WORDS = ("day", "weekday", "week", "month", "quarter", "year", "period", "date")
_FILE_NAME = re.compile(
    r"[^\n]{1,400}(\.(?:png|jpe?g|gif|bmp|tiff?|webp|heic|txt|pdf|docx?|wav|mp[34]))(?:\?\S*)?", re.IGNORECASE
)
_INDEX_NAME = re.compile(r"(?:.* )?(?:id|idx|index|uuid)|unnamed: ?\d+|#|row|nr|no\.")
_FEWEST_COUNTED = 10
_MOST_ANSWERS, _LONGEST_LOOK, _FEWEST_HEADLINE_WORDS = 100, 200, 7
_CODE_SIGN = re.compile(r"[/_=]")
_LONGEST_NAME = 80  # bytes


def has_word(name: str, words: Collection[str]) -> bool:
    """Tell whether a column's name has one of these words, as `Ticket_Text` has `text`."""
    return any(word in words for word in plain_name(name).replace(".", " ").split())


def filled_strings(batch: Batch, name: str) -> list[str]:
    return [cell for cell in batch.columns[name] if isinstance(cell, str) and cell]


def is_prose(cells: Sequence[str]) -> bool:
    """Tell prose from ids, addresses and times: it is made of words, and it is varied or long."""
    return (is_varied(cells) or sum(map(len, cells)) >= 40 * len(cells)) and is_wordy(cells)


def is_varied(cells: Sequence[str]) -> bool:
    return len(set(cells)) > len(cells) / 2


def is_wordy(cells: Sequence[str]) -> bool:
    wordy = sum(
        len(LETTER.findall(cell[:40])) >= 5 and (" " in cell.strip() or not cell.isascii())
        for cell in cells[:_SAMPLE]
    )
    return wordy > len(cells[:_SAMPLE]) / 2 and not are_dates(cells)


def are_names(batch: Batch, name: str) -> bool:
    """Tell names of people and things from sentences: they have very few words, or a few with capitals."""
    sample = filled_strings(batch, name)[:_SAMPLE]
    short = [cell for cell in sample if len(cell.encode(errors="replace")) <= _LONGEST_NAME]
    if has_word(name, ("name", "address")):
        return len(short) > len(sample) / 2
    # Some scripts have no spaces, so few words must be few bytes too.
    is_few = [len(cell.split()) <= 3 and len(cell.encode(errors="replace")) <= 30 for cell in short]
    names = sum(
        few or (cell.istitle() and len(cell.split()) <= 6) for cell, few in zip(short, is_few, strict=True)
    )
    return names > len(sample) / 2


def are_phrases(name: str, cells: Sequence[str], counts: Counter[str]) -> bool:
    """Tell what a person has written from names, codes, and answers that were picked from a list. `counts`
    has the rows of each of the column's values, and `cells` are some of those."""
    sample = cells[:_SAMPLE]
    is_long = sum(map(len, sample)) >= 40 * len(sample)
    is_many = len(counts) > counts.total() / 2 or (is_long and len(counts) > _MOST_ANSWERS)
    if not (is_many and is_wordy(sample)):
        return False
    if has_word(name, ("name", "address")) and sum(map(len, sample)) <= _LONGEST_NAME * len(sample):
        return False
    return sum(map(_reads_as_writing, sample)) > len(sample) / 2


def _reads_as_writing(cell: str) -> bool:
    """Most of its words are in small letters, or it has many words, as a headline does."""
    parts = cell[:_LONGEST_LOOK].split()
    words = [part for part in parts if LETTER.search(part) and not _CODE_SIGN.search(part)]
    small = sum(word == word.lower() for word in words)
    is_unspaced = len(parts) < 3 and not cell.isascii() and cell.upper() == cell.lower()
    return (
        is_unspaced or 2 * small >= len(parts) or len(words) >= max(_FEWEST_HEADLINE_WORDS, 0.7 * len(parts))
    )


def are_dates(cells: Sequence[str]) -> bool:
    """Times of day count too."""
    sample = [cell.strip()[:60] for cell in cells[:_SAMPLE] if cell.strip()]
    return sum(map(bool, map(_DATE.fullmatch, sample))) > 0.9 * len(sample)


def are_periods(batch: Batch, name: str) -> bool:
    """Tell weeks, months, quarters and years. Without its year, a `Q1` or a `3` needs its column's name."""
    sample = [cell.strip()[:60] for cell in batch.strings(name)[:_SAMPLE] if cell.strip()]
    is_named = has_word(name, _PERIOD_WORDS) and not set(sample) <= {"0", "1"}
    periods = sum(
        bool(_PERIOD.fullmatch(cell) or (is_named and _BARE_PERIOD.fullmatch(cell))) for cell in sample
    )
    return periods > len(sample) / 2


def are_parts(names: Collection[str]) -> bool:
    """Tell whether these are the parts of a data set, as `train` and `test` are."""
    words = {name.strip().lower() for name in names} - {""}
    return bool(words & TRAIN_WORDS) and words <= PART_WORDS


def file_endings(cells: Sequence[str]) -> set[str]:
    """If nearly all cells are paths or addresses of files, return the endings that those have."""
    sample = [cell.strip() for cell in cells[:_SAMPLE] if cell.strip()]
    endings = [match[1].lower() for match in map(_FILE_NAME.fullmatch, sample) if match]
    return set(endings) if len(endings) > 0.9 * len(sample) else set()


def is_index(batch: Batch, name: str) -> bool:
    """Tell whether the column only numbers or identifies the rows."""
    cells = batch.strings(name)
    if not is_varied(cells):
        return False
    is_counted = len(cells) >= _FEWEST_COUNTED and all(cell.isdecimal() and len(cell) < 20 for cell in cells)
    return is_counted or bool(_INDEX_NAME.fullmatch(plain_name(re.sub(r"(?<=[a-z])(?=I[Dd])", " ", name))))
