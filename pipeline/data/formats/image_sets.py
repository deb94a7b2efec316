"""Images in bulk: MNIST's IDX files, and CIFAR-10's binary format."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member, decompressed
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.kinds.batches import IMAGE, Batch, Record, in_batches
from chunkwise.pipeline.kinds.image import picture_of

_IDX_IMAGES = re.compile(r"(.*)images[-.]idx3-ubyte(\.gz)?")
_CIFAR_BATCH = re.compile(r"(data_batch_\d+|test_batch)\.bin(\.gz)?")
_CIFAR_SHAPE = (3, 32, 32)


def is_image_set(name: str) -> bool:
    return bool(_IDX_IMAGES.fullmatch(name) or _CIFAR_BATCH.fullmatch(name))


def read_image_sets(members: list[Member], reading: Reading) -> Iterator[Batch]:
    # A set is often there twice, packed and unpacked.
    sets = {
        (*each.path[:-1], each.path[-1].removesuffix(".gz")): each
        for each in members
        if is_image_set(each.path[-1])
    }
    tests = [path for path in sets if re.search(r"t10k|test", path[-1])]
    for path in tests if reading.prefers_test and tests else sets:
        read = _read_idx if _IDX_IMAGES.fullmatch(path[-1]) else _read_cifar
        beside = {each.path[-1].removesuffix(".gz"): each for each in members if each.path[:-1] == path[:-1]}
        with decompressed(sets[path]) as member:
            records = _records(read(member, beside, reading))
            for batch in in_batches(records, member.shown, "image"):
                yield replace(batch, is_test=path in tests and len(tests) < len(sets), kind=IMAGE)


def _records(images: Iterable[tuple[Array, str | None]]) -> Iterator[Record]:
    for row, (pixels, label) in enumerate(images, 1):
        picture = picture_of(pixels)
        yield row, {"row": row, IMAGE: picture} | ({} if label is None else {"label": label}), len(picture)


def _read_idx(
    member: Member, beside: dict[str, Member], reading: Reading
) -> Iterable[tuple[Array, str | None]]:
    reading.note(member.shown, format="IDX")
    images = _idx_array(member, 3)
    name = re.sub(r"images([-.])idx3", r"labels\1idx1", member.path[-1].removesuffix(".gz"))
    if name not in beside:
        if reading.needs_labels:
            raise InputError(f"{member.shown} has its labels in {name}. Give the folder that holds both.")
        return ((image, None) for image in images)
    with decompressed(beside[name]) as plain:
        labels = _idx_array(plain, 1)
    if len(labels) != len(images):
        raise InputError(f"{member.shown} has {len(images):,} images, but {name} has {len(labels):,} labels.")
    return zip(images, map(str, labels.tolist()), strict=True)


def _idx_array(member: Member, dimensions: int) -> Array:
    with member.open() as file:
        header, content = file.read(4 + 4 * dimensions), file.read()
    if header[:4] != bytes([0, 0, 8, dimensions]) or len(header) < 4 + 4 * dimensions:
        raise InputError(f"{member.shown} is not an IDX file of bytes in {dimensions} dimensions.")
    shape = np.frombuffer(header, ">u4", offset=4).tolist()
    if len(content) != math.prod(shape) or not content:
        raise InputError(
            f"{member.shown} is damaged or cut short: it has {len(content):,} bytes for the shape "
            f"{tuple(shape)}. Download it again."
        )
    return np.frombuffer(content, np.uint8).reshape(shape)


def _read_cifar(
    member: Member, beside: dict[str, Member], reading: Reading
) -> Iterator[tuple[Array, str | None]]:
    reading.note(member.shown, format="CIFAR-10")
    meta = beside.get("batches.meta.txt")
    names = meta.head(1 << 16).decode(errors="replace").split() if meta else list("0123456789")
    size = 1 + math.prod(_CIFAR_SHAPE)
    with member.open() as file:
        while record := file.read(size):
            if len(record) < size or record[0] >= len(names):
                raise InputError(
                    f"{member.shown} is damaged or cut short, at byte {file.tell():,}. Download it again."
                )
            yield (
                np.frombuffer(record, np.uint8, offset=1).reshape(_CIFAR_SHAPE).transpose(1, 2, 0),
                names[record[0]],
            )
