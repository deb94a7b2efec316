"""The loss of a network's logits."""

import torch
from torch import Tensor, nn

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.models.blocks import Block
from chunkwise.pipeline.targets.label_arrays import indicator
from chunkwise.pipeline.targets.losses import SIGMOID, SOFTMAX, Loss


def loss_of(block: Block) -> Loss:
    return SIGMOID if "priors" in block else SOFTMAX


def row_losses(logits: Tensor, block: Block, rows: Array) -> Tensor:
    """Return the unweighted loss of each of these rows of the block."""
    labels = block["labels"][rows]
    if loss_of(block) == SOFTMAX:
        true = torch.from_numpy(labels).to(logits.device).long()
        return nn.functional.cross_entropy(logits, true, reduction="none")
    has_label = torch.from_numpy(indicator(labels, logits.shape[1])).to(logits)
    odds = logits + torch.tensor(block["priors"], device=logits.device)
    return nn.functional.binary_cross_entropy_with_logits(odds, has_label, reduction="none").sum(dim=1)
