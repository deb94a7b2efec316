"""The parts of a report that quote the user's text: each label's telling words, and the worst mistakes."""

import base64
import io
import re
from collections import Counter
from typing import Any

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.evaluation.scores import Scores
from chunkwise.pipeline.inputs.image import decode
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE, TEXT, Inputs
from chunkwise.pipeline.inputs.table import Fields
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.rows.stored import Rows

WORDS_A_LABEL = 8
MISTAKES = 10
_SHOWN_CHARACTERS = 300
_SAMPLE_BYTES = 1_000_000
_MOST_WORDS, _FEWEST_ROWS = 10_000, 3
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    rf"[{_UNSPACED}]{{1,2}}|(?:[^\W\d_{_UNSPACED}]|[\u0900-\u0d7f]){{2,30}}|[\U0001f300-\U0001faff]"
)


def telling_words(model: Classifier, rows: Rows) -> dict[str, list[str]]:
    """The words that, as a text of their own, point most surely to each label. So it suits any model, and the
    model need not store its words."""
    if rows.kind != TEXT:
        return {}
    counts = Counter(
        word for text in rows.sample(_SAMPLE_BYTES).strings() for word in set(_WORD.findall(text.lower()))
    )
    words = sorted(word for word, count in counts.items() if count >= _FEWEST_ROWS)
    words = sorted(words, key=lambda word: -counts[word])[:_MOST_WORDS]
    ranked: list[tuple[float, int, str]] = []
    for start in range(0, len(words), 1024):
        part = words[start : start + 1024]
        logs = model.log_probabilities(Inputs.of(part))
        leads = logs.max(axis=1) - np.partition(logs, -2, axis=1)[:, -2]
        ranked += zip(leads.tolist(), logs.argmax(axis=1).tolist(), part, strict=True)
    found: dict[str, list[str]] = {label: [] for label in model.labels}
    for lead, label, word in sorted(ranked, reverse=True):
        if lead > 1 and len(found[model.labels[label]]) < WORDS_A_LABEL:
            found[model.labels[label]].append(word)
    return found


def confident_mistakes(scores: Scores, numbers: Array, rows: Rows) -> list[dict[str, Any]]:
    """`numbers` are the rows that were scored."""
    wrong = np.flatnonzero(~scores.correct)
    worst = np.sort(wrong[np.argsort(-scores.confidence[wrong], kind="stable")[:MISTAKES]])
    show = _thumbnail if rows.kind == IMAGE else _start_of
    inputs = [row for part in rows.inputs_of(numbers[worst]) for row in part]
    if rows.kind == TABLE:
        inputs = [_with_names(Fields.of(rows.columns).cells(row)) for row in inputs]
    shown = list(map(show, inputs))
    mistakes: list[dict[str, Any]] = [
        {
            IMAGE if rows.kind == IMAGE else TEXT: example,
            "label": rows.labels[scores.true[row]],
            "predicted": rows.labels[scores.predicted[row]],
            "probability": float(scores.confidence[row]),
        }
        for row, example in zip(worst, shown, strict=True)
    ]
    return sorted(mistakes, key=lambda mistake: -mistake["probability"])


def _with_names(cells: dict[tuple[str, str], bytes]) -> bytes:
    return b"; ".join(f"{name or role}: ".encode() + cell for (role, name), cell in cells.items() if cell)


def _start_of(content: bytes) -> str:
    text = " ".join(str(content, "utf-8").split())
    return text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)


def _thumbnail(content: bytes) -> str:
    """A PNG file in base 64."""
    image, file = decode(content), io.BytesIO()
    image.thumbnail((96, 96))
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
