"""Whether the programs that call the champion could call the new model, and get what they rely on."""

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Failed, Finding
from chunkwise.pipeline.gate.rivals import Contender
from chunkwise.pipeline.kinds.batches import first_match
from chunkwise.pipeline.metrics.calibration import Routing
from chunkwise.pipeline.predict.classifier import Classifier

MOST_ROUTING_LOST = 0.5  # of the champion's share
# A threshold from a few hundred rows varies a lot, so the smaller loss only keeps the champion.
_POINTS_THAT_KEEP, _POINTS_THAT_HOLD = 0.05, 0.2


def caller_changes(tested: Tested, champion: Contender) -> Failed:
    model, routing = tested.model, tested.routing
    failed, named = {}, f"The champion, version {champion.version},"
    if needed := _unsent_columns(model, champion.model):
        failed["needs_columns"] = (
            f"This model reads {listed(needed)}. {named} does not, so its callers may not send that. Have "
            "them send it first."
        )
    if not model.target.serves_callers_of(champion.model.target):
        ours, theirs = model.target.gives, champion.model.target.gives
        failed["answers_changed"] = f"This model gives {ours} a row. {named} gives {theirs}."
    elif champion.model.description.scope and not model.description.scope:
        failed["answers_changed"] = (
            f"{named} marks the rows that are out of scope, and this model does not. Was "
            "--out-of-scope left out?"
        )
    elif champion.model.miss_costs and not model.miss_costs:
        failed["answers_changed"] = (
            f"{named} answers by the costs of mistakes, and this model does not. Was --miss-cost left out?"
        )
    if before := champion.record and champion.record.routing:
        if not routing:
            failed["routing_collapsed"] = (
                f"{named} marks unsure rows for a precision of {_target(before)}, and this model "
                "marks none. Was --target-precision left out?"
            )
        elif lost := routing_lost(routing, champion, _POINTS_THAT_HOLD):
            failed["routing_collapsed"] = lost
    return {check: Finding(sentence) for check, sentence in failed.items()}


def routing_lost(
    routing: Routing | None, champion: Contender, fewest_points: float = _POINTS_THAT_KEEP
) -> str:
    """Describe a large fall in the share of rows that are sure enough to be routed."""
    before = champion.record and champion.record.routing
    if not (routing and before):
        return ""
    if before.share - routing.share <= max(MOST_ROUTING_LOST * before.share, fewest_points):
        return ""
    return (
        f"At a precision of {_target(routing)}, this model is sure of {routing.share:.0%} of the "
        f"rows. The champion, version {champion.version}, is sure of {before.share:.0%}, at "
        f"{_target(before)}."
    )


def _target(routing: Routing) -> str:
    return f"{100 * routing.target_precision:g}%"


def _unsent_columns(model: Classifier, champion: Classifier) -> list[str]:
    ours, theirs = model.kind.column_names, champion.kind.column_names
    if len(ours) == 1 and model.kind.slots == champion.kind.slots:  # One text or image may have any name.
        return []
    return [name for name in ours if not first_match(theirs, [name])]
