"""One image. It travels as the bytes of its file, and is decoded where it is needed."""

import io
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import MOST_ROW_CHARACTERS

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 50_000_000
SUFFIXES = (".png", ".jpg", ".jpeg")
STARTS = (b"\x89PNG", b"\xff\xd8\xff")


def picture_of(pixels: Array) -> bytes:
    """Netpbm's format, which is a short header and then the bytes. Shape (height, width) or (…, 3)."""
    return b"P%d %d %d 255\n" % (5 + (pixels.ndim == 3), pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def as_picture(image: Any) -> bytes:
    """From a path, a file's bytes, a PIL image or an array of bytes."""
    if isinstance(image, str | os.PathLike):
        try:
            return checked(Path(image).read_bytes(), str(image))
        except OSError as error:
            raise InputError(
                f"This model takes images, and {str(image)[:80]!r} is no readable file."
            ) from error
    if isinstance(image, bytes):
        return checked(image, "An image")
    pixels = np.asarray(_plain(image) if hasattr(image, "getbands") else image)
    if pixels.dtype != np.uint8 or not pixels.size or not (pixels.ndim == 2 or pixels.shape[2:] == (3,)):
        raise InputError(
            "An image must be a path, a file's bytes, a PIL image, or uint8 of shape (H, W) or (H, W, 3)."
        )
    return picture_of(pixels)


def checked(content: bytes, place: str) -> bytes:
    if len(content) >= MOST_ROW_CHARACTERS:
        raise InputError(f"{place}: an image may have at most {MOST_ROW_CHARACTERS >> 20} MB. Shrink it.")
    try:
        decode(content, (1, 1))
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = "it is neither PNG nor JPEG" if "cannot identify" in str(error) else error
        raise InputError(f"{place} cannot be read as an image ({cause}). Mend or remove it.") from error
    return content


def decode(content: bytes | memoryview, least_size: tuple[int, int] | None = None) -> "Image":
    """Upright, and grey or RGB. With `least_size`, a large JPEG file is decoded only in part."""
    from PIL import Image

    with warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(io.BytesIO(content), formats=("PPM", "JPEG", "PNG"))
        except Image.DecompressionBombError:
            image = None
    if image is None or image.width * image.height > MOST_PIXELS:
        raise ValueError(f"it has over {MOST_PIXELS:,} pixels")
    if least_size:
        image.draft(None, (2 * max(least_size),) * 2)
    image.load()
    return _plain(image)


def _plain(image: "Image") -> "Image":
    from PIL import Image, ImageOps

    if image.info.get("exif"):
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
