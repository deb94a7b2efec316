"""Published test sets often hold their labels back. A score on what stands in for them means nothing."""

from collections.abc import Collection, Mapping

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.rows.labels import is_placeholder

_FEWEST_ALIKE = 20  # Fewer rows may all have one real label by chance.


def require_real_labels(
    rows_by_label: Mapping[str, int], known: Collection[str], what: str, advice: str
) -> None:
    """`known` are the labels that the model has, or will learn."""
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
