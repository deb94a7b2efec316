"""The files that a local folder or glob stands for."""

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.names import SOURCE_NAMES
from chunkwise.pipeline.data.fetch.urls import file_name

GLOB_MARK = re.compile(r"[*?\[]")
_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}


class LocalSource(NamedTuple):
    path: Path  # of a file, a folder or a glob
    name: str  # for messages, and a hint of the format
    is_original: bool = False  # Only the user's own file may name others on this machine. A copy may not.


def original_source(source: str) -> LocalSource:
    return LocalSource(existing_path(source), file_name(source) or source, is_original=True)


def existing_path(source: str) -> Path:
    """Return the path if it is a file, a folder or a glob that matches something, and refuse it otherwise."""
    path = Path(source.removeprefix("file://")).expanduser()
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        if GLOB_MARK.search(source) and files_of(path)[1]:
            return path
        raise InputError(
            f"{source}: no such file or folder. A source is a path, a glob, a URL or one of the names "
            f"{', '.join(SOURCE_NAMES)}."
        )
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{source} is a pipe or a device. Save its content to a file, and give that.")
    return path


def files_of(path: Path) -> tuple[Path, list[str]]:
    """Return the root folder of a folder or glob, and the sorted names of its files that may be data."""
    root = next(folder for folder in (path, *path.parents) if os.path.isdir(folder))  # noqa: PTH112
    if root == path:
        return root, _files_under(root)
    names = set()
    for match in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True):  # noqa: PTH207
        if (root / match).is_dir():
            names |= {Path(match, name).as_posix() for name in _files_under(root / match)}
        elif (root / match).is_file():
            names.add(match)
    return root, sorted(names)


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _CLUTTER  # `~$` is Excel's lock on an open file


def _files_under(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise error

    names = []
    for parent, folders, file_names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        # A link back to a folder above would never end.
        folders[:] = [
            name
            for name in folders
            if not is_clutter(name) and not here.resolve().is_relative_to((here / name).resolve())
        ]
        inside = here.relative_to(folder)
        names += [
            (inside / name).as_posix()
            for name in file_names
            if not is_clutter(name) and (here / name).is_file()
        ]
    return sorted(names)
