"""Small synthetic images: a bright stripe, whose direction is the label."""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image

LABELS = ("across", "down", "none")


def stripes(count, seed=0, side=12):
    """(pixels, label) rows."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        pixels, label = random.integers(0, 90, (side, side), np.uint8), LABELS[number % 3]
        if label != "none":
            (pixels if label == "across" else pixels.T)[random.integers(side // 3, side // 2) :][
                : side // 4
            ] = 250
        rows.append((pixels, label))
    return rows


def write_images(root, rows):
    for number, (pixels, label) in enumerate(rows):
        Path(root, label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path(root, label, f"{number}.png"))
    return Path(root).absolute()


def idx(array):
    return gzip.compress(
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes(), mtime=0
    )


def idx_files(**parts):
    files = {}
    for part, rows in parts.items():
        files[f"{part}-images-idx3-ubyte.gz"] = idx(np.stack([pixels for pixels, _ in rows]))
        files[f"{part}-labels-idx1-ubyte.gz"] = idx(
            np.array([LABELS.index(label) for _, label in rows], np.uint8)
        )
    return files
