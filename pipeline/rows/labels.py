"""Labels: strings, trimmed and in NFC."""

import re
import unicodedata
from collections.abc import Collection

MOST_LABELS = 5_000
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.0+)?")
_WRITTEN_LIST = re.compile(r"""[\[({]\s*(["'].*["']\s*[, ]\s*["'].*["']|\d+\s*,[\d\s,]+)\s*[\])}]""")
_DECORATION = re.compile(r"[\s_\u200b\ufeff]|(?<=\w)-(?=\w)|\.$")
_PLACEHOLDER = re.compile(
    r"\W*(null|none|nil|nan|n/?a|n|undefined|unknown|unlabell?ed|missing|todo|tbd|-1)?\W*"
)


def clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip()).encode(errors="replace").decode()


def plain_label(label: str) -> str:
    """Return what the spellings of one label have in common."""
    return _DECORATION.sub("", unicodedata.normalize("NFKC", label).casefold())


def is_placeholder(label: str) -> bool:
    """Tell whether this is how programs write a missing value."""
    return bool(_PLACEHOLDER.fullmatch(label[:100].casefold()))


def final_spellings(labels: Collection[str]) -> dict[str, str]:
    """`1.0` becomes `1`, but only where every label is a whole number without leading zeros."""
    if all(_WHOLE_NUMBER.fullmatch(label) for label in labels):
        return {label: label.partition(".")[0] for label in labels}
    return {label: label for label in labels}


def first_combination(labels: Collection[str]) -> str | None:
    """Find a label that is really several: a written list, or other labels joined, as in `billing|login`."""
    for label in labels:
        parts = [part.strip() for part in re.split(r"[,;|\n]|\s__label__", label)]
        if (len(parts) > 1 and all(part in labels for part in parts)) or _WRITTEN_LIST.fullmatch(
            label[:1000]
        ):
            return label
    return None
