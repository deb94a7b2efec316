"""Refusing an output that would take the place of an input, however either is spelled."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fsspec.core import strip_protocol
from fsspec.implementations.local import LocalFileSystem

from chunkwise.pipeline.core.database_urls import database_url
from chunkwise.pipeline.core.environment import home
from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.data.fetch.local_files import existing_path, files_of
from chunkwise.pipeline.data.fetch.names import STANDARD_INPUT, STANDARD_INPUT_SHOWN, is_name, is_path
from chunkwise.pipeline.data.fetch.remote_files import stands_for
from chunkwise.pipeline.data.fetch.urls import is_http, is_url
from chunkwise.pipeline.store import files


def refuse_to_replace(output: str, inputs: Iterable[str | Path | None], parts: Iterable[str] = ()) -> None:
    """Each input is a file, a folder, a glob or a URL. One that is none of these, such as a model's name, or
    that is missing, is passed over. `parts` are further files that the output replaces."""
    place = _plain(output)
    replaced = [place, *map(_plain, parts)]
    for given in (str(each) for each in inputs if each):
        if not (is_name(given) or is_http(given)) and _is_among(replaced, _plain(given)):
            shown = STANDARD_INPUT_SHOWN if given == STANDARD_INPUT else redact(given)
            raise InputError(
                f"The output {redact(output)} would replace what is read from {shown}. Name another file."
            )
    if not is_url(place) and Path(os.path.realpath(place)).is_relative_to((home() / "mlflow").resolve()):
        raise InputError(f"The output {output} lies in the registry's folder. Name another file.")


def refuse_inside(output: str, sources: Iterable[str]) -> None:
    """A later run would read a model's answers as rows, and even learn them as labels."""
    for source in sources:
        folder, place = (Path(os.path.realpath(_plain(each))) for each in (source, output))
        if is_path(source) and folder.is_dir() and place.is_relative_to(folder) and not is_url(output):
            raise InputError(
                f"The output {output} lies in the folder {source}, where a later run would read it as rows. "
                "Name another place."
            )


def _plain(place: str) -> str:
    """Return where the bytes lie. In a chain such as `zip://a.csv::s3://b/c.zip`, that comes last."""
    if database := database_url(place):
        return database.file or str(database)
    if "://" not in place:
        return place
    place = place.rpartition("::")[2]
    if is_url(place) and not is_http(place) and isinstance(files.filesystem(place), LocalFileSystem):
        return str(strip_protocol(place))
    return place.removeprefix("file://")


def _is_among(outputs: list[str], source: str) -> bool:
    if database_url(source):
        return False
    if is_url(outputs[0]) or is_url(source):
        is_remote = is_url(outputs[0]) and is_url(source) and not is_http(source)
        return is_remote and any(stands_for(source, output) for output in outputs)
    written = set()
    for output in outputs:
        with suppress(OSError):  # A new file replaces nothing.
            status = Path(os.path.realpath(output)).stat()
            written.add((status.st_dev, status.st_ino))
    return bool(written) and any((each.st_dev, each.st_ino) in written for each in _statuses(source))


def _statuses(source: str) -> Iterator[os.stat_result]:
    with suppress(InputError, OSError):  # Whoever reads the source will say what is wrong with it.
        if source == STANDARD_INPUT:
            yield os.fstat(sys.stdin.fileno())
        elif (path := existing_path(source)).is_file():
            yield path.stat()
        else:
            root, names = files_of(path)
            yield from ((root / name).stat() for name in names)
