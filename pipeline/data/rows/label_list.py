"""`--labels`: a file that names the labels, and may describe them."""

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.rows.labels import MOST_LABELS, clean_label, plain_label
from chunkwise.pipeline.kinds.batches import first_match
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES

LabelList = dict[str, str]  # each label's description, which may be empty

_DESCRIPTION = "description"
_MOST_BYTES = 1 << 22


def read_label_list(place: str | None) -> LabelList:
    if not place:
        return {}
    found: LabelList = {}
    spellings: dict[str, str] = {}
    with open_source(place, [None]) as source:
        if not source.path.is_file() or source.path.stat().st_size > _MOST_BYTES:
            raise InputError(f"--labels {source.name} must be one file of at most 4 MB.")
        for batch in read_batches(source, Reading(known_names=[_DESCRIPTION, "label"])):
            if not (column := first_match(batch.names, [*LABEL_NAMES, "name"])):
                raise InputError(
                    f"--labels {source.name} needs a column named label, and may have one named "
                    f"{_DESCRIPTION}. Its columns are: {batch.listed_names}."
                )
            batch.require_single_values(column, "label")
            described = first_match(batch.names, [_DESCRIPTION, f"{_DESCRIPTION}s"])
            descriptions = batch.strings(described) if described else [""] * len(batch)
            for row, (cell, text) in enumerate(zip(batch.strings(column), descriptions, strict=True)):
                label, description = clean_label(cell), " ".join(text.split())
                if description and not label:
                    raise InputError(f"{batch.place(row)}: the label is empty. Fill it in.")
                # Joined lists repeat their header, and one pasted from Markdown ends in a fence.
                if label in ("", column, "```"):
                    continue
                label = spellings.setdefault(plain_label(label), label)
                if found.setdefault(label, description) != description:
                    raise InputError(f"{batch.place(row)}: {label!r} is described twice. Keep one row of it.")
        if not 2 <= len(found) <= MOST_LABELS:
            raise InputError(
                f"--labels {source.name} must name 2 to {MOST_LABELS:,} labels, and it has {len(found):,}."
            )
    return found
