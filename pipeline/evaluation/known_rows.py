"""The keys and labels of the rows that a version was made from, and how today's rows differ from them."""

from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays, is_among
from chunkwise.pipeline.errors import listed
from chunkwise.pipeline.rows.split import REPLACED, TEST, TRAIN
from chunkwise.pipeline.rows.stored import Rows

_KEY_KINDS = ("keys", "ids", "groups", "texts", "events")

MOST_SHRINKAGE = 0.2
MOST_RELABELLED = 0.1  # of all known rows
MOST_RELABELLED_OF_A_LABEL = 0.5  # Swapping two of many labels hardly moves the total.
FEWEST_TELLING_ROWS = 10
FEWEST_ROWS_OF_A_LABEL = 3  # If a rarer label vanishes, it was probably a typo that got corrected.


@dataclass(frozen=True)
class KnownRows:
    arrays: Arrays  # `keys`, `labels`, `sides`, and those other kinds of key that its index has
    labels: list[str]

    @classmethod
    def of(cls, rows: Rows) -> "KnownRows":
        index = rows.index()
        live = index["sides"] != REPLACED
        return cls(
            {name: index[name][live] for name in (*_KEY_KINDS, "labels", "sides") if name in index},
            rows.labels,
        )

    def all_seen(self) -> "KnownRows":
        return KnownRows({**self.arrays, "sides": np.full_like(self.arrays["sides"], TRAIN)}, self.labels)

    def saw(self, rows: Arrays) -> Array:
        """Tell for each of these rows whether its text, id or group was trained or validated on."""
        used = self.arrays["sides"] != TEST
        kinds = [kind for kind in _KEY_KINDS if kind in rows and kind in self.arrays]
        if "events" in kinds:  # In a log, two rows with equal fields are different events.
            kinds.remove("keys")
        return np.asarray(np.any([is_among(rows[kind], self.arrays[kind][used]) for kind in kinds], axis=0))


def data_changes(before: KnownRows, now: KnownRows, version: int) -> dict[str, str]:
    """Return a message for each change since that version that suggests a broken export, keyed by check."""
    changes = {}
    rows_before, rows_now = len(before.arrays["keys"]), len(now.arrays["keys"])
    if rows_now < rows_before * (1 - MOST_SHRINKAGE):
        changes["rows_shrank"] = f"The rows shrank from {rows_before:,} in version {version} to {rows_now:,}."
    counts = np.bincount(before.arrays["labels"], minlength=len(before.labels))
    established = {
        label for label, count in zip(before.labels, counts, strict=True) if count >= FEWEST_ROWS_OF_A_LABEL
    }
    if vanished := sorted(established - set(now.labels)):
        changes["label_vanished"] = f"Labels of version {version} vanished: {listed(vanished)}."
    if relabelled := _relabelled(before, now):
        changes["labels_changed"] = f"Known rows changed label since version {version}: {relabelled}."
    return changes


def _relabelled(before: KnownRows, now: KnownRows) -> str | None:
    kind = "ids" if "ids" in before.arrays and "ids" in now.arrays else "keys"
    position = {label: number for number, label in enumerate(now.labels)}
    known = is_among(before.arrays[kind], now.arrays[kind])
    are_logs = kind == "keys" and "events" in before.arrays and "events" in now.arrays
    if are_logs and is_among(before.arrays["events"], now.arrays["events"]).mean() < 0.5:
        return None  # This is another stretch of the log, so equal rows are different events.
    keys, old_labels = before.arrays[kind][known], before.arrays["labels"][known]
    as_now = np.array([position.get(label, len(position)) for label in before.labels], np.uint64)[old_labels]
    # One text may have several labels. A row is unchanged while its key still occurs with its label.
    changed = ~is_among(keys + as_now, now.arrays[kind] + now.arrays["labels"].astype(np.uint64))
    total = f"{changed.sum():,} of {len(changed):,}"
    rows, moved = np.bincount(old_labels), np.bincount(old_labels, changed)
    worst = np.flatnonzero((moved >= FEWEST_TELLING_ROWS) & (moved > rows * MOST_RELABELLED_OF_A_LABEL))
    if len(worst):
        return f"{total}, among them most rows of {listed([before.labels[label] for label in worst])}"
    is_many = changed.sum() >= FEWEST_TELLING_ROWS and changed.mean() > MOST_RELABELLED
    return total if is_many else None
