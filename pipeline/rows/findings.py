"""What a person should know of the rows before training on them."""

import re
import unicodedata
from collections import defaultdict
from typing import Any

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays, is_among
from chunkwise.pipeline.rows.labels import listed
from chunkwise.pipeline.rows.split import TEST

FEWEST_ROWS_TO_LEARN = 5
MOST_EVEN_SHARE = 0.9
_DECORATION = re.compile(r"[\s_\u200b\ufeff]|(?<=\w)-(?=\w)|\.$")


def findings_of(live: Arrays, repeats: Array, labels: list[str], learned: int) -> dict[str, Any]:
    """`live` is the index without replaced rows, and `repeats` are its repeated keys. Labels from
    `learned` on occur only among the test rows."""
    keys, is_test = live["keys"], live["sides"] == TEST
    twins = np.flatnonzero(is_among(keys, repeats))
    twins = twins[np.lexsort((live["labels"][twins], keys[twins]))]
    disputed = keys[twins][1:][(np.diff(keys[twins]) == 0) & (np.diff(live["labels"][twins]) != 0)]
    tested, trained = (keys[twins[is_test[twins] == side]] for side in (True, False))
    counts = np.bincount(live["labels"], minlength=len(labels))
    by_case = defaultdict(list)
    for label in labels:
        by_case[_DECORATION.sub("", unicodedata.normalize("NFKC", label).casefold())].append(label)
    lengths = np.percentile(live["characters"], [0, 50, 95, 100], method="nearest").tolist()
    return {
        "lengths": dict(zip(("min", "median", "p95", "max"), lengths, strict=True)),
        "duplicates": len(repeats),
        "conflicts": len(np.unique(disputed)),
        "overlap": int(is_among(tested, trained).sum()),
        "rare_labels": [labels[each] for each in np.flatnonzero(counts[:learned] < FEWEST_ROWS_TO_LEARN)],
        "test_only_labels": labels[learned:],
        "case_variants": [sorted(each) for each in by_case.values() if len(each) > 1],
    }


def warnings_of(
    findings: dict[str, Any], label_counts: dict[str, int], test_rows: int, is_table: bool, is_log: bool
) -> list[str]:
    rows, warnings = sum(label_counts.values()), []
    what = "input" if is_table else "text"
    if is_log:  # whose equal rows are different events
        findings = findings | dict.fromkeys(("overlap", "duplicates", "conflicts"))
    if found := findings["test_only_labels"]:
        warnings.append(f"Labels that occur only in test rows cannot be learned: {listed(found)}.")
    if found := findings["overlap"]:
        warnings.append(
            f"Train and test overlap: {found:,} of {test_rows:,} test rows have the same {what} as a "
            "training row."
        )
    if found := findings["duplicates"]:
        warnings.append(f"Duplicates: {found:,} of {rows:,} rows repeat the {what} of another.")
    if found := findings["conflicts"]:
        warnings.append(
            f"Duplicates with conflicting labels: {found:,} of the {what}s have more than one label."
        )
    if found := findings["case_variants"]:
        pairs = "; ".join(map(listed, found[:5]))
        warnings.append(f"Labels that differ only in case or punctuation count as different ones: {pairs}.")
    if found := findings["rare_labels"]:
        warnings.append(f"Labels too rare to learn, with under {FEWEST_ROWS_TO_LEARN} rows: {listed(found)}.")
    commonest = max(label_counts, key=label_counts.__getitem__)
    if MOST_EVEN_SHARE < (share := label_counts[commonest] / rows) < 1 and not is_table:
        warnings.append(
            f"The labels are imbalanced: {share:.1%} of the rows are {commonest!r}, so accuracy says little. "
            "See --gate-metric and --class-weight."
        )
    return warnings
