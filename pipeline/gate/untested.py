"""The gate for a model without test rows. It can be the first champion, and never replaces a tested one."""

import numpy as np

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.split import PILE, has_origin
from chunkwise.pipeline.gate.judging import Candidate
from chunkwise.pipeline.gate.mapping import mapped_model
from chunkwise.pipeline.gate.rivals import load_served
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.gate.verdict import NO_TEST_ROWS, NOT_PROMOTED, Verdict, held
from chunkwise.pipeline.monitor.samples import SAMPLE_ROWS
from chunkwise.pipeline.predict.folder import load_files
from chunkwise.pipeline.predict.work_folder import in_work_folder
from chunkwise.pipeline.registry import KEPT, PROMOTED, Version, Versions
from chunkwise.pipeline.registry.version_files import read_lineage

_LEAST_ROWS_LEFT = _LEAST_AGREEMENT = 0.5


def untested_verdict(
    registry: Versions, candidate: Candidate, settings: GateSettings, version: Version | None
) -> Verdict:
    """`version` is the candidate's, if it has one already."""
    champion, rows = registry.aliased(candidate.name), candidate.rows
    if not champion or champion == version:
        reason = "There was no champion."
    elif not champion.is_untested:
        sentence = (
            f"This model has no test rows, so it cannot replace the tested version {champion.number}. "
            f"Only {rows.counts.total:,} rows have a label. Has the export lost the others?"
        )
        return held({NO_TEST_ROWS: sentence})
    elif not settings.accept_data_change and (
        change := _change_since(champion, registry, candidate, version)
    ):
        sentence = f"Neither this model nor the champion has test rows, and {change}."
        return held({NO_TEST_ROWS: f"{sentence} If that is meant, train once with --accept-data-change."})
    else:
        reason = f"It replaces version {champion.number}, which was untested too."
    reason += (
        f" This model has learned from the labels' names and {rows.pile_rows:,} unlabelled rows. To find out "
        "how good it is, label some rows. `chunkwise suggest` picks them."
    )
    return Verdict(PROMOTED, reason) if settings.promote else Verdict(KEPT, f"{NOT_PROMOTED} {reason}")


def _change_since(
    champion: Version, registry: Versions, candidate: Candidate, version: Version | None
) -> str | None:
    """No score can tell which of the two is better, so look for the signs of a broken export."""
    rows, embedders, then = candidate.rows, candidate.embedders(), read_lineage(registry, champion)
    label_map = LabelMap(rows.label_map).since(LabelMap(then.label_map))
    old = mapped_model(load_served(registry, champion, embedders), label_map)
    if lost := sorted(set(old.labels) - set(rows.labels)):
        return f"it lacks the champion's labels {listed(lost)}"
    if rows.pile_rows < _LEAST_ROWS_LEFT * then.pile_rows:
        return f"its rows shrank from {then.pile_rows:,} to {rows.pile_rows:,}"
    if version:
        new = load_served(registry, version, embedders)
    else:
        assert candidate.folder
        new = load_files(in_work_folder(candidate.folder), embedders=embedders)
    sample = rows.gather(np.flatnonzero(has_origin(rows.index(), PILE))[:SAMPLE_ROWS])
    # A new label takes rows from the others by design.
    pairs = [
        pair for pair in zip(old.predict(sample), new.predict(sample), strict=True) if pair[1] in old.labels
    ]
    agreement = sum(before == now for before, now in pairs) / max(len(pairs), 1)
    return f"they agree on only {agreement:.0%} of its rows" if agreement < _LEAST_AGREEMENT else None
