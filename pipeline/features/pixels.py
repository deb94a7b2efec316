"""Images of any size and colour mode as arrays of one shape, for networks."""

from collections.abc import Sequence

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.features.chunks import BlockOrder, Weighting, in_key_order
from chunkwise.pipeline.inputs.image import decode
from chunkwise.pipeline.inputs.kind import Inputs
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.store.outputs import Facts

LONGEST_DEFAULT_SIDE = 64  # beyond it, training on a CPU takes hours
_SHORTEST_SIDE = 4
_SAMPLE_BYTES = 200_000  # two hundred images, by the length that the index gives them


def pixels_of(images: Inputs, shape: Sequence[int]) -> Array:
    """Bytes of shape (images, channels, height, width). An image of other proportions is stretched."""
    from PIL.Image import Resampling

    channels, height, width = shape
    pixels = np.empty((len(images), channels, height, width), np.uint8)
    for row, content in enumerate(images.views()):
        image = decode(content, (width, height)).convert("L" if channels == 1 else "RGB")
        resized = np.asarray(image.resize((width, height), Resampling.BILINEAR))
        pixels[row] = resized.reshape(height, width, channels).transpose(2, 0, 1)
    return pixels


def write_pixel_blocks(order: BlockOrder, side: int | None, executor: Executor) -> Facts:
    [facts] = run_each(executor, "measure-images", _measure, [(order.rows, side)])
    shape = facts["image_shape"]
    tasks = [(order.rows, numbers, order.weighting, shape, url) for url, numbers in order.blocks.items()]
    run_each(executor, "decode-images", _write_block, tasks)
    return facts | {
        "summary": f"Images of {shape[2]} by {shape[1]} pixels, {'grey' if shape[0] == 1 else 'in colour'}"
    }


def _measure(rows: Rows, side: int | None) -> Facts:
    sample = rows.sample(_SAMPLE_BYTES)
    *sizes, is_colour = np.array(
        [(each.height, each.width, each.mode == "RGB") for each in map(decode, sample.views())]
    ).T
    size = np.median(sizes, axis=1)
    size = (
        np.maximum(size * min(1, LONGEST_DEFAULT_SIDE / size.max()), _SHORTEST_SIDE)
        .round()
        .astype(int)
        .tolist()
    )
    shape = [3 if is_colour.any() else 1, *([side, side] if side else size)]
    pixels = pixels_of(sample, shape)
    return {
        "image_shape": shape,
        "pixel_mean": float(pixels.mean()),
        "pixel_spread": max(float(pixels.std()), 1.0),
    }


def _write_block(rows: Rows, numbers: Array, weighting: Weighting, shape: list[int], url: str) -> None:
    order, labels = in_key_order(rows, np.sort(numbers), weighting)
    # A part at a time, as the files may be a thousand times the size of their pixels here.
    pixels = np.concatenate([pixels_of(part, shape) for part in rows.inputs_of(np.sort(numbers))])
    save_arrays(url, {"pixels": pixels[order], **labels})
