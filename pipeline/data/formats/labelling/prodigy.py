"""Prodigy's answers: accept, reject or ignore, to one label or to the options that were ticked."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from chunkwise.pipeline.data.formats.context import Reading, Vote
from chunkwise.pipeline.data.formats.labelling.export import (
    LABEL,
    Export,
    LabelCell,
    label_cell,
    verdict,
    wants_other_column,
    with_label,
)
from chunkwise.pipeline.kinds.batches import TEXT, Batch, cell_text, first_match, plain_name

_ANSWERS = {"accept": "accepted", "reject": "rejected", "ignore": "ignored"}


class _Line(NamedTuple):
    key: bytes  # of the text
    answer: str
    label: str  # the one that was asked about
    ticked: list[str] | None  # None unless there were options
    is_single_choice: bool


class Prodigy(Export):
    tool = "Prodigy"
    has_annotators = True

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        # Each label is one bit, so that a text's answers take two numbers in memory.
        self._bits: dict[str, int] = {}
        self._accepted: dict[bytes, int] = defaultdict(int)
        self._rejected: dict[bytes, int] = defaultdict(int)
        self._given: set[bytes] = set()

    @classmethod
    def matches(cls, first: Batch, is_json: bool, reading: Reading) -> bool:
        columns = first.columns
        # Prodigy writes only JSON. Other formats must show by its hashes that they were made from that.
        if "answer" not in columns or not ("_input_hash" in columns or (is_json and TEXT in columns)):
            return False
        # Most answers are enough, so that one mistyped answer cannot turn the rejections into labels.
        answers = [plain_name(answer) in _ANSWERS for answer in first.strings("answer") if answer]
        has_options = any(isinstance(cell, list) for cell in columns.get("accept", []))
        return (
            sum(answers) > len(answers) / 2
            and (LABEL in columns or has_options)
            and not wants_other_column(first, reading, (LABEL, "accept"))
        )

    def survey(self, batches: Iterable[Batch]) -> None:
        for batch in batches if self.reading.needs_labels else []:
            for line in _lines(batch):
                if line.ticked is None and line.label:
                    bit = self._bits.setdefault(line.label, 1 << len(self._bits))
                    if line.answer != "ignore":
                        (self._accepted if line.answer == "accept" else self._rejected)[line.key] |= bit

    def labelled(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        if not self.reading.needs_labels:  # The answers then stay beside what they are answers to.
            yield from batches
            return
        name = first_match(["accept"], [self.reading.label_name()]) or LABEL
        for batch in batches:
            if self.reading.votes is not None:
                self.reading.votes += _votes(batch)
            outcomes = [self._outcome(line) for line in _lines(batch)]
            self.left_out.update(reason for _, reason in outcomes if reason)
            used = (LABEL, "answer", "accept", "options")
            rows = with_label(batch, name, [cell for cell, _ in outcomes], used)
            yield rows.take([row for row, (_, reason) in enumerate(outcomes) if not reason])

    def _outcome(self, line: _Line) -> tuple[LabelCell, str]:
        """Return the line's label, or else the reason to leave the line out."""
        is_accepted = line.answer == "accept"
        is_about_a_label = line.ticked is None and bool(line.label)
        if not is_accepted and not (is_about_a_label and line.answer == "reject"):
            return None, _ANSWERS.get(line.answer, "with an unknown answer")
        if line.ticked is not None:
            if line.is_single_choice and not line.ticked:
                return None, "with nothing ticked"
            return label_cell(line.ticked), ""
        if not line.label:
            return None, ""
        if len(self._bits) == 1:
            return verdict([line.label] if is_accepted else [], 1, self._bits), ""
        rejected = self._rejected.get(line.key, 0)
        applying = self._accepted.get(line.key, 0) & ~rejected
        labels = [label for label, bit in self._bits.items() if bit & applying]
        if (cell := verdict(labels, rejected.bit_count(), self._bits)) is None:
            return None, "accepted but also rejected" if is_accepted else "rejected"
        if labels and not is_accepted:
            return None, "rejected"
        if line.key in self._given:
            return None, "merged with another answer about the same text"
        self._given.add(line.key)
        return cell, ""


def _lines(batch: Batch) -> Iterator[_Line]:
    names = (TEXT, "_input_hash", "answer", LABEL, "options", "accept", "config")
    columns = [batch.columns.get(name, [None] * len(batch)) for name in names]
    for text, input_hash, answer, label, options, accept, config in zip(*columns, strict=True):
        about = f"{batch.is_test} {cell_text(text or input_hash)}".encode(errors="replace")
        has_options = isinstance(accept, list) or isinstance(options, list)
        yield _Line(
            hashlib.blake2b(about, digest_size=8).digest(),
            plain_name(cell_text(answer)) or "accept",  # Prodigy's own import has this default too.
            cell_text(label).strip(),
            _ticked(accept, options) if has_options else None,
            isinstance(config, dict) and config.get("choice_style") == "single",
        )


def _votes(batch: Batch) -> Iterator[Vote]:
    """Each annotator has a line of their own, and each label that was asked about is a task."""
    if not (annotators := first_match(batch.names, ["_annotator_id", "_session_id"])):
        return
    texts = batch.strings(TEXT) if TEXT in batch.columns else [""] * len(batch)
    for row, (line, annotator) in enumerate(zip(_lines(batch), batch.strings(annotators), strict=True)):
        if line.ticked is not None and line.answer == "accept":
            answer = tuple(sorted(line.ticked))
        elif line.ticked is None and line.label and line.answer in ("accept", "reject"):
            answer = (line.label if line.answer == "accept" else f"not {line.label}",)
        else:
            continue
        yield Vote((line.key, line.label), batch.place(row), texts[row], annotator or "unnamed", answer)


def _ticked(accept: Any, options: Any) -> list[str]:
    """An option's id is its label. If the id is only a number, the text that was shown says more."""
    shown = {
        option["id"]: option.get(TEXT)
        for option in (options if isinstance(options, list) else [])
        if isinstance(option, dict) and isinstance(option.get("id"), int)
    }
    ids = accept if isinstance(accept, list) else []
    return [cell_text((isinstance(each, int) and shown.get(each)) or each) for each in ids]
