"""The built-in networks. Each is a factory like a user's own: it names the arguments that it wants."""

import torch
from torch import Tensor, nn

from chunkwise.pipeline.kinds.sequences import UNKNOWN


class TextNetwork(nn.Module):
    """Embeds the tokens, encodes each step, and classifies the maximum and the mean over the real steps.

    Reading the last step instead would read the padding, which is how an LSTM ends up at chance.
    """

    def __init__(
        self, encoder: nn.Module, outputs: int, labels: int, embeddings: Tensor, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(embeddings, freeze=False, padding_idx=0)  # type: ignore[no-untyped-call]
        self.dropout, self.encoder = nn.Dropout(dropout), encoder
        self.output = nn.Linear(2 * outputs, labels)

    def forward(self, tokens: Tensor, lengths: Tensor, mask: Tensor) -> Tensor:
        if self.training:  # Hide some words, so that the network cannot recognise a row by a name or two.
            is_hidden = torch.rand(tokens.shape, device=tokens.device) < self.dropout.p / 2
            tokens = tokens.masked_fill(is_hidden & mask, UNKNOWN)
        steps = self.encoder(self.dropout(self.embedding(tokens)), lengths)
        largest = steps.masked_fill(~mask[:, :, None], -torch.inf).max(dim=1).values
        mean = ((mask / lengths[:, None])[:, None] @ steps)[:, 0]
        logits: Tensor = self.output(self.dropout(torch.cat([largest, mean], dim=1)))
        return logits


class Convolution(nn.Module):
    """The padding's embedding is zero, like the convolution's own padding, so the two are alike."""

    def __init__(self, dimensions: int, width: int) -> None:
        super().__init__()
        self.filters = nn.Conv1d(dimensions, width, 5, padding=2)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return torch.relu_(self.filters(steps.transpose(1, 2))).transpose(1, 2)


class Recurrence(nn.Module):
    """The backward direction gets each row reversed within its own length, so it never starts on padding.
    That is several times as fast on a CPU as PyTorch's packed sequences."""

    def __init__(
        self, cell: type[nn.LSTM | nn.GRU], dimensions: int, width: int, is_bidirectional: bool
    ) -> None:
        super().__init__()
        self.ahead = cell(dimensions, width, batch_first=True)
        self.back = cell(dimensions, width, batch_first=True) if is_bidirectional else None

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        ahead: Tensor = self.ahead(steps)[0]
        if self.back is None:
            return ahead
        places = (lengths[:, None] - 1 - torch.arange(steps.shape[1], device=steps.device)) % steps.shape[1]
        # The backward steps stay in reverse, because only their maximum and mean are used.
        return torch.cat([ahead, self.back(steps.take_along_dim(places[:, :, None], 1))[0]], dim=2)


def cnn(labels: int, embeddings: Tensor, width: int, dropout: float) -> nn.Module:
    return TextNetwork(Convolution(embeddings.shape[1], width), width, labels, embeddings, dropout)


def lstm(labels: int, embeddings: Tensor, width: int, dropout: float, bidirectional: bool) -> nn.Module:
    encoder = Recurrence(nn.LSTM, embeddings.shape[1], width, bidirectional)
    return TextNetwork(encoder, width * (1 + bidirectional), labels, embeddings, dropout)


def gru(labels: int, embeddings: Tensor, width: int, dropout: float, bidirectional: bool) -> nn.Module:
    encoder = Recurrence(nn.GRU, embeddings.shape[1], width, bidirectional)
    return TextNetwork(encoder, width * (1 + bidirectional), labels, embeddings, dropout)


def mlp(labels: int, image_shape: tuple[int, int, int], width: int, dropout: float) -> nn.Module:
    def layer(inputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)]

    channels, height, across = image_shape
    return nn.Sequential(
        nn.Flatten(), *layer(channels * height * across), *layer(width), nn.Linear(width, labels)
    )


class GridMeans(nn.Module):
    """Averages over a grid of windows. PyTorch's own layer has no deterministic gradient on a GPU."""

    def __init__(self, down: int, across: int) -> None:
        super().__init__()
        self.grid = (down, across)

    def forward(self, images: Tensor) -> Tensor:
        if images.is_cuda:
            return self.by_products(images)
        return nn.functional.adaptive_avg_pool2d(images, self.grid)

    def by_products(self, images: Tensor) -> Tensor:
        """Pooling the identity matrix gives each window's weights."""
        down, across = (
            nn.functional.adaptive_avg_pool1d(torch.eye(pixels), windows).to(images)
            for pixels, windows in zip(images.shape[2:], self.grid, strict=True)
        )
        return down.T @ images @ across


def convnet(labels: int, image_shape: tuple[int, int, int], width: int, dropout: float) -> nn.Module:
    def layer(inputs: int, outputs: int) -> list[nn.Module]:
        halve = nn.MaxPool2d(2, ceil_mode=True)  # It comes early, so that later layers have less to do.
        filters = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [filters, halve, nn.BatchNorm2d(outputs), nn.ReLU()]

    channels, *sides = image_shape
    down, across = (min(-(-side // 8), 4) for side in sides)
    network = nn.Sequential(
        *layer(channels, width),
        *layer(width, 2 * width),
        *layer(2 * width, 4 * width),
        GridMeans(down, across) if max(sides) > 32 else nn.Identity(),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(4 * width * down * across, labels),
    )
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # It is faster on a CPU.
    return network
