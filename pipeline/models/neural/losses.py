"""The loss of a network's logits."""

import torch
from torch import Tensor, nn

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.models.protocol import Block
from chunkwise.pipeline.targets.label_arrays import has_several, indicator


def row_losses(logits: Tensor, block: Block, rows: Array) -> Tensor:
    """Return the unweighted loss of each of these rows of the block."""
    labels = block["labels"][rows]
    if not has_several(labels):
        true = torch.from_numpy(labels).to(logits.device).long()
        return nn.functional.cross_entropy(logits, true, reduction="none")
    has_label = torch.from_numpy(indicator(labels, logits.shape[1])).to(logits)
    odds = logits + torch.tensor(block["priors"], device=logits.device)
    return nn.functional.binary_cross_entropy_with_logits(odds, has_label, reduction="none").sum(dim=1)
