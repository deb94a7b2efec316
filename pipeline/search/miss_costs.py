"""`--miss-cost`: from the costs that a user gave to those of each label."""

import logging

from msgspec import structs

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.models.averaging.settings import TrainingSettings

log = logging.getLogger(__name__)

_MOST_SHARE = 0.45  # of the rarer label. With more, the cost could pass to the other one overnight.


def with_miss_costs(rows: Rows, settings: TrainingSettings) -> Rows:
    """The costs go into the rows' target, and from there into the model."""
    if not (given := settings.given_costs):
        return rows
    rows.target.with_miss_costs([])  # A target that takes no costs refuses them.
    costs = {_label_of(rows, name): cost for name, cost in given.items()}
    for label, cost in costs.items():
        log.info("Missing %r costs %g, and another mistake 1.", label, cost)
    return structs.replace(
        rows, target=rows.target.with_miss_costs([costs.get(each, 1.0) for each in rows.labels])
    )


def _label_of(rows: Rows, name: str | None) -> str:
    learned = sorted(rows.labels[: rows.learned_labels], key=rows.label_counts.__getitem__)
    if name is None:
        if len(learned) > 2 or rows.label_counts[learned[0]] > _MOST_SHARE * rows.counts.total:
            cause = (
                f"there are {len(learned):,} labels" if len(learned) > 2 else "neither label is clearly rarer"
            )
            raise InputError(
                f"--miss-cost needs a label, because {cause}. Give LABEL=COST, with one such as "
                f"{listed(learned)}."
            )
        return learned[0]
    if (label := rows.label_named(name)) not in rows.labels:
        raise InputError(
            f"--miss-cost names {name!r}, which no row has. Give a label such as {listed(learned)}."
        )
    return label
