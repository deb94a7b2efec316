"""The rows that a report lists: those that are newly wrong or right, and those behind each confusion."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.gate.findings import Quoter, Table
from chunkwise.pipeline.gate.paired import Paired
from chunkwise.pipeline.metrics.standard import mistakes_of
from chunkwise.pipeline.targets.predictions import Scores

_CHANGED_ROWS, _MOST_ROWS_OF_A_CONFUSION = 25, 25
_CONFUSED_ROWS, _CONFUSED_IMAGES = 600, 50  # in all


class Confused(Struct, frozen=True):
    label: str
    predicted: str
    table: Table


class WrongRows(Struct, frozen=True):
    confused: list[Confused]  # the commonest first
    confusions: int  # with those that are not listed
    newly_wrong: Table | None = None
    newly_right: Table | None = None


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
    for number, label, answer in zip(
        *(each[order].tolist() for each in (numbers[places], missed, given)), strict=True
    ):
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
