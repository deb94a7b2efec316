"""Images as a kind of input. One travels as the bytes of its file, and is decoded where it is needed."""

import base64
import io
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import IMAGE, MOST_ROW_CHARACTERS, Batch
from chunkwise.pipeline.kinds.kind import ColumnHint, Columns, InputKind, Slot
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import keys_of

if TYPE_CHECKING:
    from PIL.Image import Image

_BLOCK_BYTES = 1000  # Each image counts as this long in a block, because all are scaled to one size.
MOST_PIXELS = 50_000_000
BILINEAR = 2  # Pillow's number for that filter
# The first bytes of each format, by its usual ending.
_STARTS = {
    ".png": rb"\x89PNG",
    ".jpg": rb"\xff\xd8\xff",
    ".webp": rb"RIFF....WEBP",
    ".bmp": rb"BM....\0{4}",
    ".tif": rb"II\*\0|MM\0\*",
    ".gif": rb"GIF8[79]a",
    ".avif": rb"\0...ftypavif",
    ".heic": rb"\0...ftyp(he[iv][cxms]|m[is]f1)",
}
IMAGE_SUFFIXES = (*_STARTS, ".jpeg", ".tiff", ".heif")
# Pillow has many more, and some of them run other programs.
_FORMATS = ("PPM", "JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF")


@dataclass(frozen=True)
class ImageInput(InputKind):
    name = IMAGE
    batch_kinds: ClassVar = {IMAGE}
    request_field, request_column = "images", IMAGE
    default_models = ("linear", "convnet")
    rows_at_once = 128
    is_printable = False

    @classmethod
    def of(cls, columns: Columns) -> Self:
        return cls()

    def columns(self, label: str) -> Columns:
        return Columns(image=IMAGE, label=label)

    @property
    def slots(self) -> list[Slot]:
        return [(IMAGE, "")]

    def find_columns(
        self, batch: Batch, text: str | None, label: ColumnHint, besides: Sequence[str]
    ) -> tuple[Self, str]:
        return self, "label"

    def read(self, batch: Batch) -> Inputs:
        return Inputs.join(batch.columns[IMAGE])

    def read_given(self, batch: Batch) -> Inputs:
        return Inputs.join(batch.converted(batch.column(IMAGE), as_picture))

    def from_python(self, values: Any) -> Iterator[Inputs]:
        return self._packed(values, as_picture)

    def from_request(self, data: Any) -> Any:
        """A string is base 64 and never a path, because a request must not make a server open its files."""
        has_columns = isinstance(data, Mapping) or hasattr(data, "columns")
        cells = data[IMAGE] if has_columns and IMAGE in data else np.ravel(np.asarray(data, object))
        return [base64.b64decode(cell) if isinstance(cell, str) else cell for cell in cells]

    def decoded(self, batch: Batch) -> Batch:
        name = batch.column(IMAGE)
        others = {each: cells for each, cells in batch.columns.items() if each != name}
        return replace(batch, columns=others | {IMAGE: batch.converted(name, _image_file)}, kind=IMAGE)

    def blank(self) -> Inputs:
        return Inputs.of([picture_of(np.zeros((8, 8, 3), np.uint8))])

    def cells_by_column(self, rows: Inputs) -> Iterator[tuple[str, str, Sequence[str]]]:
        return iter(())

    def keys(self, inputs: Inputs) -> Array:
        return keys_of(inputs.views())

    def measure(self, batch: Batch, inputs: Inputs) -> dict[str, Array]:
        lengths, sizes = np.full(len(inputs), _BLOCK_BYTES, np.int32), np.diff(inputs.offsets)
        return {"keys": self.keys(inputs), "lengths": lengths, "characters": sizes.astype(np.int32)}

    def as_thumbnail(self, row: bytes) -> str:
        image, file = decode(row), io.BytesIO()
        image.thumbnail((96, 96))
        image.save(file, "PNG")
        return base64.b64encode(file.getvalue()).decode()


def image_ending(content: bytes | memoryview) -> str | None:
    """Return the ending that fits a file with this content, or None if it is no image."""
    return next((ending for ending, start in _STARTS.items() if re.match(start, content, re.DOTALL)), None)


def pixels_of(images: Inputs, shape: Sequence[int], resampling: int = BILINEAR) -> Array:
    """Return bytes of shape (images, channels, height, width). Each image is stretched to fit."""
    channels, height, width = shape
    pixels = np.empty((len(images), channels, height, width), np.uint8)
    for row, content in enumerate(images.views()):
        image = decode(content, (width, height)).convert("L" if channels == 1 else "RGB")
        resized = np.asarray(image.resize((width, height), resampling))
        pixels[row] = resized.reshape(height, width, channels).transpose(2, 0, 1)
    return pixels


def picture_of(pixels: Array) -> bytes:
    """Encode pixels of shape (height, width) or (height, width, 3) as Netpbm: a header, then the bytes."""
    return b"P%d %d %d 255\n" % (5 + (pixels.ndim == 3), pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def as_picture(image: Any) -> bytes:
    """Return the bytes of an image file, given a path, a file's bytes, a PIL image or an array of bytes."""
    if isinstance(image, str | os.PathLike):
        try:
            return checked_image(Path(image).read_bytes(), str(image))
        except OSError as error:
            raise InputError(
                f"This model takes images, and {str(image)[:80]!r} is no readable file."
            ) from error
    if isinstance(image, bytes):
        return checked_image(image, "An image")
    pixels = np.asarray(_upright_grey_or_rgb(image) if hasattr(image, "getbands") else image)
    if pixels.dtype != np.uint8 or not pixels.size or not (pixels.ndim == 2 or pixels.shape[2:] == (3,)):
        raise InputError(
            "An image must be a path, a file's bytes, a PIL image, or uint8 of shape (H, W) or (H, W, 3)."
        )
    return picture_of(pixels)


def checked_image(content: bytes, place: str) -> bytes:
    if len(content) >= MOST_ROW_CHARACTERS:
        raise InputError(f"{place}: an image may have at most {MOST_ROW_CHARACTERS >> 20} MB. Shrink it.")
    try:
        decode(content, (1, 1))
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = "it is damaged, or in an unknown format" if "cannot identify" in str(error) else error
        raise InputError(f"{place} cannot be read as an image ({cause}). Mend or remove it.") from error
    return content


def decode(content: bytes | memoryview, least_size: tuple[int, int] | None = None) -> "Image":
    """Return the image upright, in grey or RGB. With `least_size`, a large JPEG is decoded smaller."""
    from PIL import Image

    formats = (*_FORMATS, _heic_format()) if image_ending(content) == ".heic" else _FORMATS
    with warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(io.BytesIO(content), formats=formats)
        except Image.DecompressionBombError:
            image = None
    if image is None or image.width * image.height > MOST_PIXELS:
        raise ValueError(f"it has over {MOST_PIXELS:,} pixels")
    if image.format == "TIFF" and image.mode in ("I", "F"):  # Nothing tells which value is white.
        raise ValueError("its pixels are not unsigned numbers of 8 or 16 bits")
    if least_size:
        image.draft(None, (2 * max(least_size),) * 2)
    image.load()
    return _upright_grey_or_rgb(image)


def _heic_format() -> str:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise ValueError("HEIC needs a library: pip install pillow-heif") from None
    register_heif_opener()
    return "HEIF"


def _upright_grey_or_rgb(image: "Image") -> "Image":
    from PIL import Image, ImageOps

    if image.info.get("exif"):
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # It has 16 bits, which Pillow would clip.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _image_file(cell: object) -> bytes:
    """A string is never taken for a path, because a request must not make a server open its files."""
    if isinstance(cell, bytes):
        return cell
    if not isinstance(cell, str):
        raise InputError(f"An image must be a string in base 64, not {type(cell).__name__}.")
    try:
        return base64.b64decode("".join(cell.rpartition(";base64,")[2].split()), validate=True)
    except ValueError:
        raise InputError("An image must be a file, such as a PNG or JPEG, in base 64.") from None
