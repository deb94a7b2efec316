"""Keeps the other users of a machine out of the folders and files that hold rows."""

import os
import stat
from contextlib import suppress
from pathlib import Path

OWNER = stat.S_IRWXU
_SHARED = stat.S_ISGID | stat.S_IRWXG  # `chmod 2770` is the usual way to share a folder with a group.


def rights_inside(folder: Path) -> int:
    """Return the most that a new entry may allow. A folder that its owner shares keeps its group."""
    is_shared = folder.stat().st_mode & _SHARED == _SHARED
    return OWNER | _SHARED if is_shared else OWNER


def make_private_folder(folder: Path) -> None:
    """One that exists is left as it is, because it is the user's."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(rights_inside(folder.parent), exist_ok=True)


def restrict(folder: Path, rights: int) -> None:
    """Take away all other rights, if we can. The folder may be missing, read-only or someone else's."""
    with suppress(OSError):
        mode = stat.S_IMODE(folder.stat().st_mode)
        if mode & ~rights & 0o777:
            folder.chmod(mode & rights)


def open_privately(path: str, flags: int) -> int:
    """This is an `opener` for `open`."""
    return os.open(path, flags, rights_inside(Path(path).parent) & 0o660)
