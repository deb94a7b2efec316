"""The targets that there are. Records that are stored name this type."""

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.targets.label_arrays import has_several
from chunkwise.pipeline.targets.label_path import LabelPath
from chunkwise.pipeline.targets.several_labels import LabelLists, SeveralLabels
from chunkwise.pipeline.targets.target import OneLabel, Target

AnyTarget = OneLabel | SeveralLabels | LabelPath


def target_of(labels: Array) -> Target:
    """Return a target that can score these labels. Their array tells whether they are lists."""
    return SeveralLabels() if has_several(labels) else OneLabel()


def scoring_target(model: Target, labels: Array) -> Target:
    """A model may be scored on rows whose labels have another form than its answers."""
    return model if isinstance(model, LabelLists) == has_several(labels) else target_of(labels)
