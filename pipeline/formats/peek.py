"""Whether a source will need word vectors, guessed from its first bytes in the download step.

A wrong guess costs only time, because the tokenize step fetches the vectors if they are missing.
"""

import gzip
import re
import tarfile
import zipfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from chunkwise.pipeline.formats.click_logs import HEAD_BYTES, is_click_log
from chunkwise.pipeline.formats.image_sets import is_image_set
from chunkwise.pipeline.formats.libsvm import is_libsvm
from chunkwise.pipeline.formats.settings import FormSettings
from chunkwise.pipeline.inputs.batches import MOST_ROW_CHARACTERS
from chunkwise.pipeline.inputs.image import IMAGE_SUFFIXES
from chunkwise.pipeline.inputs.table import has_click_columns


def seems_to_hold_texts(path: Path, settings: FormSettings) -> bool:
    heads: dict[str, bytes] = {}
    with suppress(Exception):  # the reader will say what is wrong
        _add_first_files(path, heads)
    names = [name.rpartition("/")[2] for name in heads if name]
    return not (
        any(map(is_image_set, names))
        or sum(name.lower().endswith(IMAGE_SUFFIXES) for name in names) > len(names) / 2
        or any(_is_table(head, settings) for head in heads.values())
    )


def _is_table(head: bytes, settings: FormSettings) -> bool:
    lines = head.decode("latin-1").splitlines()
    header = re.findall(r"\w+", "".join(lines[:1]), re.ASCII)
    return is_click_log(head) or is_libsvm(lines) or (has_click_columns(header) and not settings.text_column)


def _add_first_files(path: Path, heads: dict[str, bytes]) -> None:
    """Add the first bytes of the file, and of an archive's first members, without unpacking the rest."""
    with path.open("rb") as file:
        heads[""] = file.read(HEAD_BYTES)
    if heads[""].startswith(b"\x1f\x8b"):
        with gzip.open(path) as unpacked:
            heads[""] = unpacked.read(HEAD_BYTES)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for name in (name for name in archive.namelist()[:50] if not name.endswith("/")):
                is_bounded = archive.getinfo(name).compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                heads[name] = archive.open(name).read(HEAD_BYTES) if is_bounded else b""
    else:
        with tarfile.open(path, "r|*") as tar:
            for entry in islice(tar, 20):
                if entry.isfile() and (member := tar.extractfile(entry)):
                    heads[entry.name] = member.read(HEAD_BYTES)
                if entry.size > MOST_ROW_CHARACTERS:  # Skipping it would be slow.
                    break
