"""Whether new labels are real ones. The rows of a real label have something in common that can be learned."""

import math
from collections.abc import Callable

import numpy as np

from chunkwise.pipeline.core.arrays import Array, as_table
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.labels import is_placeholder, plain_label
from chunkwise.pipeline.data.rows.split import REPLACED
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS
from chunkwise.pipeline.gate.checks.chance import FEWEST_OF_SMALL_DATA, TELLING_SHARE, is_beyond_chance
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Failed
from chunkwise.pipeline.gate.rivals import Champion
from chunkwise.pipeline.metrics.standard import Tally
from chunkwise.pipeline.monitor.samples import FEWEST_ROWS, sample_of
from chunkwise.pipeline.targets.label_arrays import has_any

MOST_TAKEN = 0.02  # of the other labels' test rows, unless the new labels gain more rows than that
_LEAST_EXCESS = 0.05  # of a label among the champion's answers, over its usual share
_CONFIDENCE_MARGIN = 0.1


LookOrdinary = Callable[[Champion, Rows, list[str]], bool]


def unreal_labels(tested: Tested, champion: Champion, new_rows: int, look_ordinary: LookOrdinary) -> Failed:
    rows, scores, known = tested.rows, tested.scores, set(champion.rows.labels)
    is_new = np.array([label not in champion.model.labels for label in rows.labels])
    # A label that the champion's data had too is questioned only by the harm that it does.
    new = [label for label in rows.labels if label not in known]
    is_own, is_given = (has_any(each, np.flatnonzero(is_new)) for each in (scores.true, scores.predicted))
    hit_rows, hit_labels = Tally.of(scores).hits
    has_missed = np.bincount(hit_rows, minlength=len(is_own)) < (as_table(scores.true) >= 0).sum(axis=1)
    is_taken = is_given & ~is_own & has_missed
    found = len(np.unique(hit_rows[is_new[hit_labels]]))
    # Some of the rows that they take would have been wrong anyway.
    lost = is_taken.sum() * scores.correct[~is_own].sum() / max(np.count_nonzero(~is_own & ~is_taken), 1)
    is_learned = 2 * found >= is_own.sum() > 0
    spellings = {plain_label(label) for label in known & set(rows.labels)}
    variants = [each for each in new if plain_label(each) in spellings]
    blanks = list(filter(is_placeholder, new))
    codes = [] if any(map(str.isdecimal, known)) else list(filter(str.isdecimal, new))
    if _rows_of(rows, variants) >= FEWEST_TELLING_ROWS:
        labels, cause = variants, "are other spellings of known labels"
    elif _rows_of(rows, blanks) >= max(FEWEST_TELLING_ROWS, new_rows / 2 if is_learned else 0):
        labels, cause = blanks, "look like missing values"
    elif len(codes) > 1 and _rows_of(rows, codes) >= max(FEWEST_TELLING_ROWS, new_rows / 2):
        labels, cause = codes, "are numbers, unlike all the known ones"
    elif lost > MOST_TAKEN * len(is_own) and is_beyond_chance(lost - found, math.sqrt(lost + found)):
        takers = np.intersect1d(scores.predicted[is_taken], np.flatnonzero(is_new))
        labels = [rows.labels[label] for label in takers]
        cause = f"take {is_taken.sum():,} rows from other labels, and win only {found:,} of their own"
    elif not is_learned and _rows_of(rows, new) >= FEWEST_ROWS and look_ordinary(champion, rows, new):
        labels, cause = new, "are on rows that the champion is sure of, and spreads over its own labels"
    else:
        return {}
    sentence = f"The new labels ({listed(labels)}), with {_rows_of(rows, labels):,} rows, {cause}."
    return {"unreal_labels": tested.quoter.finding(sentence, _numbers_of(rows, labels))}


def unlearned_labels(tested: Tested, champion: Champion) -> str:
    """Describe new labels that have many of the rows, though the model all but never finds them. They only
    take answers from the others, which a comparison among the shared labels cannot see."""
    rows, scores = tested.rows, tested.scores
    new = [label for label in rows.labels if label not in champion.rows.labels]
    # Those that only test rows have take no answers.
    numbers = [number for number in map(rows.labels.index, new) if number < rows.learned_labels]
    own, _, found = (int(each[numbers].sum()) for each in Tally.of(scores, len(rows.labels)).counts())
    if _rows_of(rows, new) < max(FEWEST_OF_SMALL_DATA, TELLING_SHARE * rows.counts.total) or found >= own / 4:
        return ""
    return f"It finds the new labels ({listed(new)}) on only {found:,} of {own:,} rows."


def _rows_of(rows: Rows, labels: list[str]) -> int:
    return sum(rows.label_counts[label] for label in labels)


def _numbers_of(rows: Rows, labels: list[str]) -> Array:
    index = rows.index()
    is_chosen = has_any(index["labels"], map(rows.labels.index, labels))
    return np.flatnonzero(is_chosen & (index["sides"] != REPLACED))


def look_ordinary(champion: Champion, rows: Rows, labels: list[str]) -> bool:
    """On a real new label's rows, the champion is unsure, or it leans towards the nearest labels."""
    model, shares = champion.model, champion.rows.label_shares()
    if rows.kind.lacks(model.kind):
        return False
    sample = sample_of(rows, _numbers_of(rows, labels))
    predictions = champion.predictions(rows.kind, sample.inputs)
    probabilities = predictions.chances
    excess = probabilities.mean(axis=0) - [shares[label] for label in model.labels]
    errors = probabilities.std(axis=0) / len(sample) ** 0.5
    leans = any(is_beyond_chance(excess[at], errors[at]) for at in np.flatnonzero(excess > _LEAST_EXCESS))
    is_sure = predictions.confidence.mean() > champion.record.confidence - _CONFIDENCE_MARGIN
    return bool(is_sure and not leans)
