"""Puts files on the disk, so that they outlast a power cut."""

import errno
import os
import shutil
import tempfile
from pathlib import Path


def move_into_place(source: Path, target: Path) -> None:
    """Rename a file or folder so that even after a power cut, `target` is either whole or as it was."""
    for path in [*source.rglob("*"), source]:
        sync(path)
    make_folder(target.parent)
    source.replace(target)
    sync(target.parent)


def copy_into(folder: Path, source: Path) -> None:
    """Copy all that `source` holds. A file of the same name is replaced whole or not at all."""
    make_folder(folder)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as scratch:
        for path in sorted(source.rglob("*")):
            if path.is_file():
                copy = shutil.copyfile(path, Path(scratch) / path.name)
                move_into_place(copy, folder / path.relative_to(source))


def make_folder(folder: Path) -> None:
    if not folder.exists():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some file systems cannot do this, above all for a folder, and a folder may be write-only.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise
