"""What a report shows beyond the scores: the columns and words that matter, and the rows that go wrong."""

import re
from collections import Counter, defaultdict

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import cut_short
from chunkwise.pipeline.data.rows.split import mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Confused, Mistake, WrongRows
from chunkwise.pipeline.gate.comparison import Paired
from chunkwise.pipeline.gate.findings import Quoter, Table
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import UNSPACED
from chunkwise.pipeline.metrics.standard import mistakes_of
from chunkwise.pipeline.monitor.samples import sample_of, test_rows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import names_of
from chunkwise.pipeline.targets.predictions import Scores

_MOST_COLUMNS = 300
_ANSWERS, _FEWEST_ROWS, _MOST_ROWS = 3000, 20, 300  # from which the columns' effects are measured
WORDS_A_LABEL = 8
MISTAKES = 10
_SHOWN_CHARACTERS, _SHOWN_COLUMNS = 300, 30
_SAMPLE_BYTES = 1_000_000
_MOST_WORDS, _FEWEST_ROWS_OF_A_WORD = 10_000, 3
_WORD = re.compile(
    rf"[{UNSPACED}]{{1,2}}|(?:[^\W\d_{UNSPACED}]|[\u0900-\u0d7f]){{2,30}}|[\U0001f300-\U0001faff]"
)
_CHANGED_ROWS, _MOST_ROWS_OF_A_CONFUSION = 25, 25
_CONFUSED_ROWS, _CONFUSED_IMAGES = 600, 50  # in all


def column_effects(model: Classifier, rows: Rows) -> dict[str, float]:
    """Measure how far the probabilities move when a test row gets another row's cell in one column.
    The largest effect comes first. Unlike a change in the loss, this needs few rows."""
    slots = rows.kind.slots
    if not 0 < rows.kind.fields <= _MOST_COLUMNS:
        return {}
    count = min(max(_ANSWERS // len(slots), _FEWEST_ROWS), _MOST_ROWS)
    sample = sample_of(rows, test_rows(rows), count)
    inputs = sample.inputs.take(np.argsort(mix(rows.index()["keys"][sample.numbers], 0)))
    columns = [list(cells) for _, _, cells in rows.kind.cells_by_column(inputs)]
    chances, effects = model.predict_proba(inputs), {}
    for at, (role, name) in enumerate(slots):
        moved = [*columns[:at], columns[at][1:] + columns[at][:1], *columns[at + 1 :]]
        changed = model.predict_proba(Inputs.of(map("\t".join, zip(*moved, strict=True))))
        effect = float(np.abs(changed - chances).max(axis=1).mean())
        effects[name or rows.columns.by_role()[role]] = round(effect, 4)
    return dict(sorted(effects.items(), key=lambda each: -each[1]))


def telling_words(model: Classifier, rows: Rows) -> dict[str, list[str]]:
    """Find the words that point most surely to each label, when each is given as a text of its own.

    This works with any model, and the model need not store its words.
    """
    counts = Counter[str]()
    for text in rows.sample(_SAMPLE_BYTES).strings():
        counts.update(set(_WORD.findall(text.lower())))
    words = sorted(word for word, count in counts.items() if count >= _FEWEST_ROWS_OF_A_WORD)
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
    mistakes = map(mistake, worst, inputs, rows.numbers_in_source(numbers[worst]), ids)
    return sorted(mistakes, key=lambda each: -each.probability)


def wrong_rows(scores: Scores, numbers: Array, paired: Paired | None, quoter: Quoter) -> WrongRows:
    """`scores` are those of the test rows with these numbers."""
    confused, confusions = _confused(scores, numbers, quoter)
    if not paired:
        return WrongRows(confused, confusions)
    changed = (
        quoter.table(each, paired.answers, _CHANGED_ROWS) for each in (paired.newly_wrong, paired.newly_right)
    )
    return WrongRows(confused, confusions, *(each.first(_CHANGED_ROWS) for each in changed))


def _confused(scores: Scores, numbers: Array, quoter: Quoter) -> tuple[list[Confused], int]:
    """Each confusion lists the rows of which the model was surest."""
    places, missed, given = mistakes_of(scores)
    order, by_pair = np.argsort(-scores.confidence[places], kind="stable"), defaultdict(list)
    mistakes = (each[order].tolist() for each in (numbers[places], missed, given))
    for number, label, answer in zip(*mistakes, strict=True):
        by_pair[label, answer].append(number)
    most = _CONFUSED_ROWS if quoter.rows.kind.is_printable else _CONFUSED_IMAGES
    pairs = sorted(by_pair, key=lambda pair: (-len(by_pair[pair]), pair))[:most]
    each_has = _MOST_ROWS_OF_A_CONFUSION
    while sum(min(len(by_pair[pair]), each_has) for pair in pairs) > most:
        each_has -= 1
    shown = [by_pair[pair][:each_has] for pair in pairs]
    whole = quoter.table(np.array([number for own in shown for number in own], int)).first(most)
    rows, labels, confused = iter(whole.rows), quoter.rows.labels, []
    for pair, own in zip(pairs, shown, strict=True):
        table = Table(whole.columns, [next(rows) for _ in own], len(by_pair[pair]), whole.has_images)
        confused.append(Confused(labels[pair[0]], labels[pair[1]], table))
    return confused, len(by_pair)
