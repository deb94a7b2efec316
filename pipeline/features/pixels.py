"""The featurizer for images. It scales images of any size and colour mode to arrays of one shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import BlockRows
from chunkwise.pipeline.features.featurizer import BlockOrder, Features, Featurizer, in_key_order
from chunkwise.pipeline.kinds.image import decode, pixels_of
from chunkwise.pipeline.store.array_files import save_arrays

_SHORTEST_SIDE = 4
_SAMPLE_BYTES = 200_000  # two hundred images, by the length that the index gives them


class PixelFeatures(Features, frozen=True):
    image_shape: tuple[int, int, int]  # channels, height and width
    pixel_mean: float
    pixel_spread: float


@dataclass(frozen=True)
class PixelFeaturizer(Featurizer[PixelFeatures]):
    side: int | None  # None keeps the images' own size, up to `longest_side`
    longest_side: int

    facts_type = PixelFeatures

    def write(self, order: BlockOrder, executor: Executor) -> PixelFeatures:
        [facts] = run_each(executor, "measure-images", self._measure, [(order.rows,)])
        tasks = [(order.rows, block, facts.image_shape, url) for url, block in order.blocks.items()]
        run_each(executor, "decode-images", _write_block, tasks)
        return facts

    def _measure(self, rows: Rows) -> PixelFeatures:
        sample = rows.sample(_SAMPLE_BYTES)
        *sizes, is_colour = np.array(
            [(each.height, each.width, each.mode == "RGB") for each in map(decode, sample.views())]
        ).T
        size = np.median(sizes, axis=1)
        size = np.maximum(size * min(1, self.longest_side / size.max()), _SHORTEST_SIDE).round().astype(int)
        height, width = (self.side, self.side) if self.side else size.tolist()
        channels, colour = (3, "in colour") if is_colour.any() else (1, "grey")
        pixels = pixels_of(sample, shape := (channels, height, width))
        summary = f"Images of {width} by {height} pixels, {colour}"
        return PixelFeatures(shape, float(pixels.mean()), max(float(pixels.std()), 1.0), summary=summary)


def _write_block(rows: Rows, block: BlockRows, shape: Sequence[int], url: str) -> None:
    order, labels = in_key_order(rows, numbers := np.sort(block.numbers()), block)
    # Decode one part at a time, because a file may be a thousand times as large as its scaled pixels.
    pixels = np.concatenate([pixels_of(part, shape) for part in rows.inputs_of(numbers)])
    save_arrays(url, {"pixels": pixels[order], **labels})
