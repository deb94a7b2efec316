"""`--must-pass`: rows that no model learns from, and that a new one must get right if the champion does."""

from dataclasses import dataclass, replace

import numpy as np

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.fetch.snapshots import Snapshot
from chunkwise.pipeline.data.rows.given import Given
from chunkwise.pipeline.data.rows.label_cells import read_as
from chunkwise.pipeline.data.rows.label_map import read_label_map
from chunkwise.pipeline.data.rows.labelled import LabelledReader
from chunkwise.pipeline.data.rows.labels import respellings
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.summary import FEWEST_ROWS
from chunkwise.pipeline.gate.assessment import MustPassScores
from chunkwise.pipeline.gate.findings import Table, shown_labels, table_of
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import from_lists
from chunkwise.pipeline.targets.predictions import Scores

MOST_ROWS = 10_000
_NAMED = 5


@dataclass(frozen=True)
class MustPass:
    kind: InputKind
    inputs: Inputs
    names: list[str]  # those of the rows' labels, and then any others
    labels: Array
    places: list[str]  # as in "golden.csv, line 7"

    def judged(
        self, model: Classifier, champion: Classifier | None, may_quote: bool
    ) -> tuple[MustPassScores, Table | None]:
        """The models are those that callers get. The table has the rows that only the champion gets right."""
        names = list(dict.fromkeys([*self.names, *(champion.labels if champion else [])]))

        def scores_of(which: Classifier) -> Scores:
            return score(which, [self.kind.narrowed(self.inputs, which.kind.slots)], self.labels, names)

        new = scores_of(model)
        scores = MustPassScores(len(self.inputs), int(np.count_nonzero(~new.correct)), "")
        if not champion or self.kind.lacks(champion.kind):
            return scores, None
        if not len(lost := np.flatnonzero(scores_of(champion).correct & ~new.correct)):
            return scores, None
        places = [self.places[row] for row in lost]
        more = f", and {len(lost) - _NAMED:,} more" if len(lost) > _NAMED else ""
        sentence = (
            "The champion has rows of --must-pass right that this model gets wrong: "
            f"{'; '.join(places[:_NAMED])}{more}."
        )
        columns = {
            "place": places,
            "label": shown_labels(self.labels[lost], names),
            "new answer": shown_labels(new.predicted[lost], names),
        }
        table = table_of(columns, len(lost), self.kind if may_quote else None, self.inputs.take(lost))
        return MustPassScores(scores.rows, scores.wrong, sentence), table


def set_apart(file: Snapshot, rows: Rows, settings: DataSettings) -> tuple[MustPass, Rows]:
    """Read the file, and return today's rows without those that it has too."""
    # The file needs only the inputs and the labels.
    plain = replace(
        DataSettings.part_of(settings),
        id_column=None,
        group_column=None,
        time_column=None,
        weight_column=None,
        slice_column=None,
        labels=None,
        use_unlabelled=False,
    )
    reader = LabelledReader(
        read_as(rows.target, plain), rows.columns, Given(read_label_map(settings.label_map))
    )
    reader.cells.known = set(rows.labels)
    index, batches = rows.index(), []
    is_given = np.zeros(len(index["keys"]), bool)
    for batch in reader.read(file.local(), prefer_test=True):
        batches.append(batch)
        if sum(len(each.inputs) for each in batches) > MOST_ROWS:
            raise InputError(f"--must-pass {file.name} has over {MOST_ROWS:,} rows. Use --test for so many.")
        measured = batch.kind.measure(batch.cells, batch.inputs)
        for key in measured.keys() & index.keys() & {"keys", "forms"}:
            is_given |= is_among(index[key], measured[key])
    lists = [[own] if isinstance(own, str) else list(own) for batch in batches for own in batch.labels]
    given = {name: rows.label_named(name) for own in lists for name in own}
    given |= respellings(given.keys() - set(rows.labels), rows.labels)
    if set(given.values()).isdisjoint(rows.labels):
        raise InputError(
            f"--must-pass {file.name} has labels such as {listed(sorted(given))}, and the source has "
            f"{listed(rows.labels)}. Give it the same labels."
        )
    names = rows.labels + sorted(set(given.values()) - set(rows.labels))
    labels = rows.target.implied(
        rows.target.shaped(from_lists([[names.index(given[name]) for name in own] for own in lists]))
    )
    places = [batch.cells.place(row) for batch in batches for row in range(len(batch.inputs))]
    must_pass = MustPass(
        rows.kind, Inputs.concatenate([each.inputs for each in batches]), names, labels, places
    )
    if not is_given.any():
        return must_pass, rows
    rows = rows.without(np.flatnonzero(is_given))
    if rows.counts.total < FEWEST_ROWS or not all(rows.counts.by_side().values()):
        raise InputError(
            f"Too few rows are left ({rows.counts}) without those of --must-pass {file.name}. Give it fewer."
        )
    return must_pass, rows
