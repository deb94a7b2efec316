"""Telling which labelling tool wrote a table, if any, and reporting the rows that its reader leaves out."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.chats import Chats
from chunkwise.pipeline.data.formats.labelling.doccano import Doccano
from chunkwise.pipeline.data.formats.labelling.export import Export
from chunkwise.pipeline.data.formats.labelling.label_studio import FlatTasks, FullTasks, with_plain_choices
from chunkwise.pipeline.data.formats.labelling.prodigy import Prodigy
from chunkwise.pipeline.data.formats.labelling.spacy_cats import SpacyCats
from chunkwise.pipeline.kinds.batches import TEXT, Batch

# The first that matches a file reads it. A new tool needs only its class here.
EXPORTS: tuple[type[Export], ...] = (FullTasks, FlatTasks, Prodigy, SpacyCats, Doccano, Chats)


class Table(NamedTuple):
    batches: Iterator[Batch]
    is_json: bool


def converted(tables: Callable[[], Iterator[Table]], source: str, reading: Reading) -> Iterator[Batch]:
    """Yield the rows of all the tables. Each call of `tables` must read them from the start."""
    exports: dict[type[Export], Export] = {}
    kept = 0
    for kind, file, batches in recognised(tables(), reading):
        if kind is None:
            batches = with_plain_choices(batches, reading)
        else:
            if kind not in exports:
                exports[kind] = kind(reading)
                again = (each for other, _, each in recognised(tables(), reading) if other is kind)
                exports[kind].survey(itertools.chain.from_iterable(again))
            reading.note(file, format=kind.tool)
            batches = filter(len, exports[kind].labelled(batches))
        for batch in batches:
            kept += len(batch)
            yield batch
    if left_out := sum((export.left_out for export in exports.values()), Counter[str]()):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.most_common())
        if not kept:
            raise InputError(f"{source} has no row to learn from: {reasons}. Label some, and export again.")
        reading.warn(
            f"{source}: left out {left_out.total():,} of {kept + left_out.total():,} rows: {reasons}."
        )


def recognised(
    tables: Iterator[Table], reading: Reading
) -> Iterator[tuple[type[Export] | None, str, Iterator[Batch]]]:
    for batches, is_json in tables:
        for first in itertools.islice(batches, 1):
            kinds = (each for each in EXPORTS if first.kind == TEXT and each.matches(first, is_json, reading))
            yield next(kinds, None), first.file, itertools.chain([first], batches)
