"""What a person should know of the rows before training on them."""

from collections import defaultdict

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Arrays, is_among
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.labels import caseless, plain_label
from chunkwise.pipeline.data.rows.split import TEST, SideCounts, repeated_keys
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.targets.label_arrays import codes_of, totals_of
from chunkwise.pipeline.targets.target import Target

FEWEST_ROWS_TO_LEARN = 5
MOST_EVEN_SHARE = 0.9


class Lengths(Struct, frozen=True):
    """Texts are measured in characters, and other inputs in bytes."""

    min: int
    median: int
    p95: int
    max: int


class Findings(Struct, frozen=True):
    lengths: Lengths
    duplicates: int  # rows that repeat the input of another
    conflicts: int  # inputs with more than one label
    overlap: int  # test rows with the input of a training row
    rare_labels: list[str]
    test_only_labels: list[str]
    case_variants: list[list[str]]


def findings_of(live: Arrays, labels: list[str], learned: int, spellings: dict[str, str]) -> Findings:
    """`live` is the index without replaced rows. Labels from `learned` on occur only among the test rows.
    `spellings` has the name of each label as it was read."""
    keys, is_test = live["keys"], live["sides"] == TEST
    repeats = repeated_keys(keys)
    twins = np.flatnonzero(is_among(keys, repeats))
    twins = twins[np.lexsort((codes_of(live["labels"][twins]), keys[twins]))]
    disputed = keys[twins][1:][(np.diff(keys[twins]) == 0) & (np.diff(codes_of(live["labels"][twins])) != 0)]
    tested, trained = (keys[twins[is_test[twins] == side]] for side in (True, False))
    counts = totals_of(live["labels"], len(labels))
    by_case = defaultdict[str, set[str]](set)
    for label, name in spellings.items():
        by_case[plain_label(name)] |= {name, label if caseless(label) == caseless(name) else name}
    characters = live["characters"] if len(keys) else np.zeros(1, int)
    lengths = np.percentile(characters, [0, 50, 95, 100], method="nearest").tolist()
    return Findings(
        lengths=Lengths(*lengths),
        duplicates=len(repeats),
        conflicts=len(np.unique(disputed)),
        overlap=int(is_among(tested, trained).sum()),
        rare_labels=[labels[each] for each in np.flatnonzero(counts[:learned] < FEWEST_ROWS_TO_LEARN)],
        test_only_labels=labels[learned:],
        case_variants=[sorted(each) for each in by_case.values() if len(each) > 1],
    )


def warnings_of(
    findings: Findings,
    label_counts: dict[str, int],
    counts: SideCounts,
    kind: InputKind,
    is_log: bool,
    target: Target,
) -> list[str]:
    rows, test_rows, warnings = counts.total, counts.test, []
    what = "text" if kind.is_plain_text else "input"
    if is_log:  # Equal rows of a log are different events.
        findings = structs.replace(findings, overlap=0, duplicates=0, conflicts=0)
    if findings.test_only_labels:
        warnings.append(
            f"Labels that occur only in test rows cannot be learned: {listed(findings.test_only_labels)}. "
            "With --refit, the shipped model learns them."
        )
    if findings.overlap:
        warnings.append(
            f"Train and test overlap: {findings.overlap:,} of {test_rows:,} test rows have the same "
            f"{what} as a training row."
        )
    if findings.duplicates:
        warnings.append(f"Duplicates: {findings.duplicates:,} of {rows:,} rows repeat the {what} of another.")
    if findings.conflicts:
        warnings.append(
            f"Duplicates with conflicting labels: {findings.conflicts:,} of the {what}s are labelled in "
            "more than one way."
        )
    alike = ([label for label in group if label in label_counts] for group in findings.case_variants)
    if pairs := "; ".join([listed(group) for group in alike if group[1:]][:5]):
        warnings.append(f"Labels that look alike count as different ones: {pairs}. --label-map merges them.")
    if findings.rare_labels:
        warnings.append(
            f"Labels too rare to learn, with under {FEWEST_ROWS_TO_LEARN} rows: "
            f"{listed(findings.rare_labels)}."
        )
    if not rows or {kind.default_metric, target.default_metric} != {"accuracy"}:
        return warnings
    commonest = max(label_counts, key=label_counts.__getitem__)
    if MOST_EVEN_SHARE < (share := label_counts[commonest] / rows) < 1:
        warnings.append(
            f"The labels are imbalanced: {share:.1%} of the rows are {commonest!r}, so accuracy says little. "
            "--miss-cost sets how readily the model answers a rare label."
        )
    return warnings
