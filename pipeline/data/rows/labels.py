"""Labels: strings, trimmed and in NFC.

Labels that differ only in letter case or a final full stop count as one, under one spelling.
"""

import ast
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.kinds.categories import canonical
from chunkwise.pipeline.kinds.tokens import plain_form

MOST_LABELS, MOST_LABELS_A_ROW = 5_000, 100
_FEWEST_ALIKE = 20  # Fewer rows may all have one real label by chance.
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


def require_real_labels(
    rows_by_label: Mapping[str, int], known: Collection[str], what: str, advice: str
) -> None:
    """Published test sets often hold their labels back. `known` are those that the model can give."""
    unknown = {label: rows for label, rows in rows_by_label.items() if label not in known}
    total = sum(rows_by_label.values())
    blanks = [
        label
        for label in rows_by_label
        if is_placeholder(label) and (label in unknown or len(rows_by_label) == 1)
    ]
    blank_rows = sum(rows_by_label[label] for label in blanks)
    if blank_rows > 0.9 * total and (unknown or total >= _FEWEST_ALIKE):
        share = "every row has" if blank_rows == total else "nearly every row has"
        raise InputError(f"{what} has no real labels: {share} {listed(blanks)}. {advice}")
    if len(unknown) > max(total / 2, 2):
        raise InputError(
            f"{what} has no labels: nearly every row has a value of its own, such as "
            f"{listed(list(unknown))}. Check --label-column. {advice}"
        )


def final_spellings(labels: Collection[str]) -> dict[str, str]:
    """`1.0` becomes `1`, but only where every label is a whole number without leading zeros."""
    if all(_WHOLE_NUMBER.fullmatch(label) for label in labels):
        return {label: label.partition(".")[0] for label in labels}
    return {label: label for label in labels}


def chosen_spellings(labels: Sequence[str], fixed: Collection[str]) -> dict[str, str]:
    """Return each label's final name. Earlier labels are preferred, and `fixed` ones stay as they are."""
    whole = final_spellings(labels)
    first = by_caseless([whole[label] for label in sorted(labels, key=lambda label: label not in fixed)])
    return {label: whole[label] if label in fixed else first[caseless(whole[label])] for label in labels}


def by_caseless(labels: Iterable[str]) -> dict[str, str]:
    """Return the first of each label's spellings, under what they have in common."""
    return {caseless(label): label for label in reversed(list(labels))}


def respellings(labels: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Pair each label with the known one that it stands for, as `True` for `true` and `1` for `01`. Where
    two of either side are alike, nothing tells which is which."""
    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((labels, known)):
        for name in names:
            groups[canonical(caseless(name)) or caseless(name)][side].append(name)
    return {own[0]: theirs[0] for own, theirs in groups.values() if len(own) == len(theirs) == 1}


def merger_warnings(spellings: Mapping[str, str]) -> list[str]:
    others = defaultdict(list)
    for label, chosen in sorted(spellings.items()):
        if label != chosen and caseless(label) == caseless(chosen):
            others[chosen].append(label)
    if not others:
        return []
    merged = "; ".join(f"{listed(own)} as {chosen[:60]!r}" for chosen, own in list(others.items())[:5])
    more = f"; and {len(others) - 5:,} more" if len(others) > 5 else ""
    return [
        f"Labels that differ only in case or a final full stop count as one: {merged}{more}. "
        "--label-map can keep them apart."
    ]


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
