"""Which models join the linear one on a table. The size of the data decides, never the clock."""

from typing import Any, NamedTuple

from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.batches import TABLE
from chunkwise.pipeline.models.base import Model, choose_model
from chunkwise.pipeline.models.settings import BALANCED, BEST, ModelSettings

_NAMES = {BALANCED: ("trees",), BEST: ("trees", "table-network")}


class Members(NamedTuple):
    models: list[Model[Any]]
    objections: list[str]  # to those that are left out


def members_for(rows: Rows, given: ModelSettings, effort: str) -> Members:
    """A setting such as --l1 is the linear model's, and asks for that model alone."""
    members = Members([], [])
    own = ModelSettings(seed=given.seed)
    if rows.kind.name != TABLE or vars(ModelSettings.part_of(given)) != vars(own):
        return members
    for name in _NAMES.get(effort, ()):
        model = choose_model(rows, own, name)
        if objection := model.objection(rows):
            members.objections.append(f"Training without the model {name}, as {objection}.")
        else:
            members.models.extend(model.for_effort(effort))
    return members
