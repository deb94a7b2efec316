"""The parts of a report that quote the user's text: each label's telling words, and the worst mistakes."""

import re
from collections import Counter

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import cut_short
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import names_of
from chunkwise.pipeline.targets.predictions import Scores

WORDS_A_LABEL = 8
MISTAKES = 10
_SHOWN_CHARACTERS, _SHOWN_COLUMNS = 300, 30
_SAMPLE_BYTES = 1_000_000
_MOST_WORDS, _FEWEST_ROWS = 10_000, 3
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    rf"[{_UNSPACED}]{{1,2}}|(?:[^\W\d_{_UNSPACED}]|[\u0900-\u0d7f]){{2,30}}|[\U0001f300-\U0001faff]"
)


class Mistake(Struct, frozen=True, omit_defaults=True):
    label: str
    predicted: str
    probability: float
    row: int | None = None  # its number in the source, counted from 1
    id: str | None = None
    text: str | None = None
    image: str | None = None  # a PNG file in base 64
    cells: dict[str, str] | None = None  # of a table's row, in the columns that matter most


class Examples(Struct, frozen=True):
    words: dict[str, list[str]]  # for each label
    mistakes: list[Mistake]


def telling_words(model: Classifier, rows: Rows) -> dict[str, list[str]]:
    """Find the words that point most surely to each label, when each is given as a text of its own.

    This works with any model, and the model need not store its words.
    """
    counts = Counter[str]()
    for text in rows.sample(_SAMPLE_BYTES).strings():
        counts.update(set(_WORD.findall(text.lower())))
    words = sorted(word for word, count in counts.items() if count >= _FEWEST_ROWS)
    words = sorted(words, key=lambda word: -counts[word])[:_MOST_WORDS]
    ranked: list[tuple[float, int, str]] = []
    of_no_text = model.predictions(model.kind.blank()).ranking
    for start in range(0, len(words), 1024):
        part = words[start : start + 1024]
        logs = model.target.evidence(model.predictions(Inputs.of(part)).ranking, of_no_text)
        leads = logs.max(axis=1) - np.partition(logs, -2, axis=1)[:, -2]
        ranked += zip(leads.tolist(), logs.argmax(axis=1).tolist(), part, strict=True)
    found: dict[str, list[str]] = {label: [] for label in model.labels}
    for lead, label, word in sorted(ranked, reverse=True):
        if lead > 1 and len(found[model.labels[label]]) < WORDS_A_LABEL:
            found[model.labels[label]].append(word)
    return found


def confident_mistakes(scores: Scores, numbers: Array, rows: Rows, columns: list[str]) -> list[Mistake]:
    """`numbers` are the rows that were scored. A table's `columns` come in the order of their effect."""

    def mistake(row: int, content: bytes, number: int, id: str) -> Mistake:
        true, given = (
            ", ".join(names_of(each[[row]], rows.labels)[0]) for each in (scores.true, scores.predicted)
        )
        said = Mistake(true, given, float(scores.confidence[row]), number, id or None)
        if thumbnail := rows.kind.as_thumbnail(content):
            return structs.replace(said, image=thumbnail)
        if columns:
            cells = rows.kind.as_cells(content)
            shown = {name: cut_short(cells[name], _SHOWN_CHARACTERS) for name in columns[:_SHOWN_COLUMNS]}
            return structs.replace(said, cells=shown)
        text = " ".join(rows.kind.as_text(content).split())
        return structs.replace(said, text=cut_short(text, _SHOWN_CHARACTERS))

    wrong = np.flatnonzero(~scores.correct)
    worst = np.sort(wrong[np.argsort(-scores.confidence[wrong], kind="stable")[:MISTAKES]])
    inputs = [row for part in rows.inputs_of(numbers[worst]) for row in part]
    ids = rows.ids_of(numbers[worst]) or [""] * len(worst)
    return sorted(
        map(mistake, worst, inputs, rows.numbers_in_source(numbers[worst]), ids),
        key=lambda each: -each.probability,
    )
