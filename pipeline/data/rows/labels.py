"""Labels: strings, trimmed and in NFC."""

import ast
import json
import re
import unicodedata
from collections.abc import Collection

from chunkwise.pipeline.kinds.tokens import plain_form

MOST_LABELS, MOST_LABELS_A_ROW = 5_000, 100
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.0+)?")
# What may stand between labels, surest first. The `#` of `C#` and of `#tag` belongs to the label.
SEPARATORS = {"|": r"\|", "\n": r"[\r\n]", "#": r"(?<=[^\s,;])#(?=[^\s,;#])", ";": ";", ",": ","}
_BRACKETS = ("[]", "()", "{}")
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_QUOTED_ITEMS = re.compile(rf"\s*+(?:{_QUOTED}[\s,]*+)*+")
_NUMBERS = re.compile(r"\s*+(?:\d++[\s,]*+)++")
_DECORATION = re.compile(r"[\s_\u200b\ufeff]|(?<=\w)-(?=\w)|\.$")
_PLACEHOLDER = re.compile(
    r"\W*(null|none|nil|nan|n/?a|n|undefined|unknown|unlabell?ed|missing|todo|tbd|-1)?\W*"
)


def clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip()).encode(errors="replace").decode()


def plain_label(label: str) -> str:
    """Return what the spellings of one label have in common."""
    return _DECORATION.sub("", unicodedata.normalize("NFKC", label).casefold())


def caseless(label: str) -> str:
    """Labels for which this is equal are one label. A single letter keeps its case, as in handwriting."""
    stem = label.removesuffix(".")
    return stem or label if len(stem) < 2 else plain_form(stem)


def is_placeholder(label: str) -> bool:
    """Tell whether this is how programs write a missing value."""
    return bool(_PLACEHOLDER.fullmatch(label[:100].casefold()))


def final_spellings(labels: Collection[str]) -> dict[str, str]:
    """`1.0` becomes `1`, but only where every label is a whole number without leading zeros."""
    if all(_WHOLE_NUMBER.fullmatch(label) for label in labels):
        return {label: label.partition(".")[0] for label in labels}
    return {label: label for label in labels}


def written_list(cell: str, fewest: int = 2) -> list[str] | None:
    """Return the items of a list as Python, NumPy, JSON or PostgreSQL write one, if it has so many."""
    if cell[:1] + cell[1:][-1:] not in _BRACKETS:
        return None
    inside, is_expected = cell[1:-1], fewest < 2
    if _QUOTED_ITEMS.fullmatch(inside):
        items = [_unquoted(each) for each in re.findall(_QUOTED, inside)]
    elif _NUMBERS.fullmatch(inside) and (is_expected or "," in inside):
        items = re.findall(r"\d+", inside)
    elif is_expected and cell[0] != "(" and cell[-1] not in inside:  # Without quotes it may be one label.
        items = [each.strip().strip('"') for each in inside.split(",")]
    else:
        return None
    return items if len(items) >= fewest else None


def _unquoted(item: str) -> str:
    try:
        return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))
    except (ValueError, SyntaxError):
        return item[1:-1]


def first_combination(labels: Collection[str]) -> str | None:
    """Find a label that is really other labels joined, as in `billing|login`. Hardly any label has a `#`
    between two words, so there one known part is enough, unless it is as short as the C of `C#m`."""
    whole = set(map(caseless, labels))
    for label in labels:
        parts = [part.strip() for part in re.split(r"[,;|\n]|\s__label__", label)]
        if len(parts) > 1 and whole.issuperset(map(caseless, parts)):
            return label
        known = [part for part in re.split(SEPARATORS["#"], label) if part in labels and part != label]
        if known[1:] or any(len(part) > 1 for part in known):
            return label
    return None


def first_extension(labels: Collection[str]) -> str | None:
    """Find a label that is another one and more, as `billing|urgent` is. That may well be a subcategory."""
    split = ((label, re.split("[,;|]", label)) for label in labels)
    return next((label for label, parts in split if parts[1:] and parts[0].strip() in labels), None)
