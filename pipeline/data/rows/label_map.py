"""`--label-map`: a file that renames, merges and drops labels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.rows.labels import caseless, clean_label, final_spellings, plain_label
from chunkwise.pipeline.kinds.batches import cell_text, plain_name
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES
from chunkwise.pipeline.targets.label_arrays import JOINER

_HEADER_WORDS = {"old", "from", "label", "source", "before", "original", *LABEL_NAMES}
_MOST_BYTES = 1 << 22
_EXAMPLE = 'Write a line such as old,new for each label, or a JSON object such as {"old": "new"}.'


@dataclass(frozen=True)
class LabelMap:
    """No new name is renamed in turn, so it does no harm to map a label twice."""

    new_names: dict[str, str] = field(default_factory=dict)  # by the old name. An empty one drops the label.

    def __call__(self, label: str) -> str:
        if label in self.new_names or label in self.given_names:
            return self.new_names.get(label, label)
        if label.endswith(".0"):  # A column with gaps holds floats.
            return self.new_names.get(final_spellings([label])[label], label)
        return self._by_caseless.get(caseless(label), label)

    @cached_property
    def given_names(self) -> set[str]:
        return set(self.new_names.values())

    @cached_property
    def _by_caseless(self) -> dict[str, str]:
        return {caseless(old): new for old, new in sorted(self.new_names.items())}

    def warnings(self, met: set[str]) -> list[str]:
        """An old name may well be gone from the data, but one that nearly matches a label is a typo."""
        unchanged = {label for label in met if self(label) == label}
        unmapped = set(map(plain_label, unchanged)) - set(map(plain_label, self.given_names))
        parts = {part.strip() for label in unchanged if JOINER in label for part in label.split(JOINER)}
        if inside := sorted(self.new_names.keys() & parts):
            return [
                f"--label-map has {listed(inside)}, which is not mapped where it is part of a combined label."
            ]
        changed = met - unchanged - self.new_names.keys()
        if alike := sorted(label for label in changed if caseless(label) in self._by_caseless):
            return [f"--label-map also maps {listed(alike)}, as it has the same names in another case."]
        if not (near := [old for old in self.new_names if old not in met and plain_label(old) in unmapped]):
            return []
        return [f"--label-map has {listed(near)}, which the rows spell otherwise, so those are not mapped."]

    def as_used(self, met: set[str]) -> dict[str, str]:
        """Return the map to record. A new name that rows had already is among the old names of itself."""
        return {label: label for label in sorted(met & self.given_names)} | self.new_names

    def since(self, earlier: "LabelMap") -> "LabelMap":
        """Return the map for the labels of a model that was trained under an earlier map."""
        successors: dict[str, set[str]] = {}
        for old, then in earlier.new_names.items():
            successors.setdefault(then, set()).add(self(old))
        edited = {
            then: min(now)
            for then, now in successors.items()
            if then and len(now) == 1 and then not in self.given_names and now <= self.given_names
        }
        return LabelMap(edited | self.new_names)


def read_label_map(place: str | None) -> LabelMap:
    if not place:
        return LabelMap()
    new_names: dict[str, str] = {}
    with open_source(place, [None]) as source:
        if not source.path.is_file() or source.path.stat().st_size > _MOST_BYTES:
            raise InputError(f"--label-map {source.name} must be one file of at most 4 MB. {_EXAMPLE}")
        for where, *cells in _entries(source):
            old, new = (clean_label(cell_text(cell)) for cell in cells)
            if new and not old:
                raise InputError(f"{where}: the old name is empty. {_EXAMPLE}")
            if old and new_names.setdefault(old, new) != new:
                raise InputError(f"{where}: {old!r} has two new names, {new_names[old]!r} and {new!r}.")
    for old, new in new_names.items():
        if new_names.get(new, new) != new:
            raise InputError(
                f"--label-map {source.name}: {old!r} becomes {new!r}, which is an old name too. Give each "
                "old name its final name, and use no old name as a new one."
            )
    return LabelMap(new_names)


def _entries(source: LocalSource) -> Iterator[tuple[str, object, object]]:
    """Yield each entry's place, its old name and its new name."""
    if source.name.lower().endswith(".json"):
        try:
            entries = json.loads(source.path.read_bytes()).items()
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"--label-map {source.name} is no JSON object ({error}). {_EXAMPLE}") from None
        if nested := [old for old, new in entries if isinstance(new, list | dict)]:
            raise InputError(
                f"--label-map {source.name}: {listed(nested)} must have one new name. {_EXAMPLE}"
            )
        yield from ((source.name, old, new) for old, new in entries)
        return
    # A map has no repeated values to tell a header by, so its first row is judged here.
    is_first, is_workbook = True, source.name.lower().endswith(".xlsx")
    separator = None if is_workbook else _trailing_separator(source)
    for batch in read_batches(source, Reading(FormSettings(header=False, skip_lines=0, separator=separator))):
        for row, (old, *rest) in enumerate(zip(*map(batch.strings, batch.names), strict=True)):
            # A reader leaves out a last column that is empty throughout, as in a map that only drops.
            if any(rest[1:]) or not (rest or separator or is_workbook):
                raise InputError(f"{batch.place(row)}: a label map has two columns. {_EXAMPLE}")
            if not (is_first and _HEADER_WORDS & set(plain_name(old).split()[:1]) and _is_new("".join(rest))):
                yield batch.place(row), old, "".join(rest)
            is_first = False


def _is_new(cell: str) -> bool:
    return bool({"new", "to", "target", "after"} & set(plain_name(cell).split()))


def _trailing_separator(source: LocalSource) -> str | None:
    """A line that drops a label ends in the separator, which a reader would take for padding."""
    ends = {line.rstrip(b" ")[-1:] for line in source.path.read_bytes().splitlines()}
    return next((each for each in ",;|\t" if each.encode() in ends), None)
