"""Labels that differ only in letter case or a final full stop. They count as one, under one spelling."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.labels import caseless, final_spellings
from chunkwise.pipeline.kinds.categories import canonical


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
    merged = "; ".join(f"{listed(own)} as {chosen[:60]!r}" for chosen, own in list(others.items())[:5])
    more = f"; and {len(others) - 5:,} more" * (len(others) > 5)
    return [
        f"Labels that differ only in case or a final full stop count as one: {merged}{more}. "
        "--label-map can keep them apart."
    ] * bool(others)
