"""From the scored batches to the output: one file, or one for each piece if its name has a `*`."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.data.formats.writing import Stored, StoredBatch, Writer, write_pieces
from chunkwise.pipeline.store import files

_DIGITS = 5

Groups = list[list[StoredBatch]]


@contextmanager
def opened_output(output: str, writer: Writer, executor: Executor) -> Iterator[Callable[[Groups], None]]:
    """Give a function that writes the output. A place that cannot be written to is refused at once."""
    if "*" in output.rpartition("/")[2]:
        files.write_bytes(
            probe := f"{output.rpartition('/')[0]}/.{uuid.uuid4().hex}.probe", b"", durable=False
        )
        files.remove(probe)
        yield partial(_write_parts, output, writer, executor)
        return
    with files.writing(output) as file:
        yield lambda groups: writer.join(Stored.of(list(chain.from_iterable(groups))), file)


def _write_parts(output: str, writer: Writer, executor: Executor, groups: Groups) -> None:
    whole, (folder, _, name) = Stored.of(list(chain.from_iterable(groups))), output.rpartition("/")
    for url in old_parts(output):  # Otherwise the rows of two runs could be mixed.
        files.remove(url)
    parts = {
        f"{folder}/{name.replace('*', f'{number:0{_DIGITS}}')}": replace(whole, batches=group)
        for number, group in enumerate(filter(None, groups))
    }
    run_each(executor, "write-part", write_pieces, [(stored, url, writer) for url, stored in parts.items()])
    if old_parts(output) != list(parts):
        raise InputError(
            f"The workers wrote {redact(output)} where this machine cannot see it. Give a shared folder or a "
            "URL, or name one file."
        )


def old_parts(output: str) -> list[str]:
    """Return the files that an output with a `*` stands for so far."""
    folder, _, name = output.rpartition("/")
    if "*" not in name:
        return []
    pattern = f"[0-9]{{{_DIGITS}}}".join(map(re.escape, name.split("*")))
    sizes = files.listing(folder)
    return [
        f"{folder}/{each}"
        for each in sorted(sizes)
        if sizes[each] is not None and re.fullmatch(pattern, each)
    ]
