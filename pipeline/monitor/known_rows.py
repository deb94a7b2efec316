"""The keys and labels of the rows that a version was made from."""

from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays, as_table, is_among
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, TRAIN, mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.text import fold, keys_of
from chunkwise.pipeline.targets.label_arrays import pairs_of, shares_of, totals_of

_KEY_KINDS = ("keys", "forms", "ids", "groups", "texts", "events", "bodies")


@dataclass(frozen=True)
class KnownRows:
    arrays: Arrays  # `keys`, `labels`, `sides`, and any `weights`, `times` and other kinds of key
    labels: list[str]

    @classmethod
    def of(cls, rows: Rows) -> "KnownRows":
        index = rows.index()
        live = index["sides"] != REPLACED
        names = (*_KEY_KINDS, "labels", "sides", "weights", "times")
        return cls({name: index[name][live] for name in names if name in index}, rows.labels)

    def __len__(self) -> int:
        return len(self.arrays["keys"])

    def take(self, chosen: Array) -> "KnownRows":
        return KnownRows({name: array[chosen] for name, array in self.arrays.items()}, self.labels)

    def all_seen(self) -> "KnownRows":
        return KnownRows({**self.arrays, "sides": np.full_like(self.arrays["sides"], TRAIN)}, self.labels)

    def saw(self, rows: Arrays, at: Array | slice = slice(None)) -> Array:
        """Tell for each row at these positions whether its text, id or group was trained or validated on."""
        used = self.arrays["sides"] != TEST
        pairs = [(kind, kind) for kind in _KEY_KINDS]
        if "events" in rows and "events" in self.arrays:  # In a log, equal rows are different events.
            pairs = [pair for pair in pairs if pair[0] not in ("keys", "forms")]
        # What --strip-mail leaves of one text may be the whole of another.
        pairs += [pair for whole in ("keys", "texts") for pair in ((whole, "bodies"), ("bodies", whole))]
        found = [
            is_among(rows[theirs][at], self.arrays[ours][used])
            for theirs, ours in pairs
            if theirs in rows and ours in self.arrays
        ]
        return np.asarray(np.any(found, axis=0))

    def has(self, rows: Arrays) -> Array:
        """Tell for each of these rows whether its very input is here, on any side."""
        kind = self.shared_key(rows, "events")
        return is_among(rows[kind], self.arrays[kind])

    def shared_key(self, rows: Arrays, *preferred: str) -> str:
        """Return the first of these kinds of key that both have, or else the best key of an input."""
        return next(kind for kind in (*preferred, "forms", "keys") if kind in rows and kind in self.arrays)

    def facts(self, kind: str) -> Array:
        """Return a key for each row that covers its key of this kind and the names of its labels."""
        names = np.append(keys_of(map(fold, self.labels)), np.uint64(0))  # The last is for NO_LABEL.
        return np.asarray(mix(self.arrays[kind], 0) + names[as_table(self.arrays["labels"])].sum(axis=1))

    def label_counts(self) -> dict[str, int]:
        totals = totals_of(self.arrays["labels"], len(self.labels))
        return dict(zip(self.labels, totals.tolist(), strict=True))

    def label_shares(self) -> dict[str, float]:
        shares = shares_of(self.arrays["labels"], len(self.labels), self.arrays.get("weights"))
        return dict(zip(self.labels, shares.tolist(), strict=True))

    def by_label(self) -> "KnownRows":
        """Repeat each row once for each of its labels."""
        rows, labels = pairs_of(self.arrays["labels"])
        return KnownRows({**self.take(rows).arrays, "labels": labels}, self.labels)
