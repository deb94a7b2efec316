"""The geometry of the report's pictures. The template draws them, and escapes every text."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import cut_short
from chunkwise.pipeline.metrics.standard import Confusion
from chunkwise.pipeline.models.history import RoundRecord

Points = Sequence[Sequence[float]]

PLOT_WIDTH, PLOT_HEIGHT = 400, 180
MOST_MATRIX_LABELS = 100
TIMELINE_BINS = 450
TIMELINE_KINDS = ("fit", "load", "fetch", "average")
_MOST_LANES = 64
_LONGEST_NAME = 36
_LONGEST_GAP_SECONDS = 30  # A longer gap is a retry or a resumed run. It is cut to leave room for the rest.


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def over(cls, values: Sequence[float], least_step: float = 0.0) -> "Axis":
        low, high = min(values), max(values)
        rough = max((high - low) / 5, least_step, 1e-3)
        power = 10 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        ticks = [round(number * step, 9) for number in range(min(first, last - 1), last + 1)]
        return cls(ticks[0], ticks[-1], ticks)

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


class LineChart(NamedTuple):
    series: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


class Cell(NamedTuple):
    row: int
    column: int
    rows: int
    share: float  # of its true label's rows


class Matrix(NamedTuple):
    labels: list[str]
    names: list[str]  # short enough to draw, and still distinct
    left_out: int
    cells: list[Cell]


class Lane(NamedTuple):
    worker: str
    seconds: list[float]  # for each of TIMELINE_KINDS
    outlines: list[str]  # likewise, stacked on each other


class Timeline(NamedTuple):
    lanes: list[Lane]
    left_out: int
    seconds: float
    ticks: list[tuple[float, str]]


class _Span(NamedTuple):
    start: float
    seconds: float
    worker: str
    kind: str


def line_chart(
    series: Mapping[str, Points], x_format: str, y_format: str, least_x_step: float = 0.0
) -> LineChart:
    every = [point for points in series.values() for point in points]
    x, y = Axis.over([point[0] for point in every], least_x_step), Axis.over([point[1] for point in every])

    def placed(point: Sequence[float]) -> tuple[float, float]:
        return round(x.share(point[0]) * PLOT_WIDTH, 1), round((1 - y.share(point[1])) * PLOT_HEIGHT, 1)

    def shown(value: float, format: str) -> str:
        return f"{100 * value:g}%" if format == "%" else f"{value:g}"

    return LineChart(
        {name: list(map(placed, points)) for name, points in series.items() if points},
        [(placed((tick, y.low))[0], shown(tick, x_format)) for tick in x.ticks],
        [(placed((x.low, tick))[1], shown(tick, y_format)) for tick in y.ticks],
    )


def confusion_matrix(confusion: Confusion) -> Matrix:
    """Put labels that get confused next to each other, so that the mistakes gather near the diagonal."""
    mistakes: Counter[str] = Counter()
    for true, row in confusion.items():
        for said in row.keys() - {true}:
            mistakes.update({true: row[said], said: row[said]})
    kept = set(sorted(confusion, key=lambda label: -mistakes[label])[:MOST_MATRIX_LABELS])
    labels = [label for label in confusion if label in kept]
    counts = np.array([[confusion[true].get(said, 0) for said in labels] for true in labels])
    totals = np.array([max(sum(confusion[label].values()), 1) for label in labels])
    order = _chained(counts / totals[:, None]) if len(labels) > 6 else list(range(len(labels)))
    counts, totals = counts[np.ix_(order, order)], totals[order]
    cells = [
        Cell(row, column, int(counts[row, column]), counts[row, column] / totals[row])
        for row, column in np.argwhere(counts).tolist()
    ]
    labels = [labels[number] for number in order]
    return Matrix(labels, short_names(labels), len(confusion) - len(labels), cells)


def short_names(labels: Sequence[str]) -> list[str]:
    """Of a long label, keep the start and the part in which it first differs from the one most like it."""
    names, half = [], _LONGEST_NAME // 2
    for label in labels:
        shared = max((_shared_start(label, each) for each in labels if each != label), default=0)
        if shared < _LONGEST_NAME - 1 or len(label) <= _LONGEST_NAME:
            names.append(cut_short(label, _LONGEST_NAME))
        else:
            start = max(min(shared - half // 2, len(label) - half), half)
            names.append(f"{label[:half]}…{cut_short(label[start:], half)}")
    return [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]


def _shared_start(first: str, second: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, first, second))))


def _chained(shares: Array) -> list[int]:
    """Join the most confused pairs first, each time at the nearest ends of their chains."""
    both = np.triu(shares + shares.T, 1)
    chain_of = {number: [number] for number in range(len(both))}
    for first, second in sorted(np.argwhere(both).tolist(), key=lambda pair: -both[tuple(pair)]):
        left, right = chain_of[first], chain_of[second]
        if left is not right:
            left = left if left.index(first) >= len(left) // 2 else left[::-1]
            right = right if right.index(second) <= len(right) // 2 else right[::-1]
            chain_of |= dict.fromkeys(left + right, left + right)
    return list(dict.fromkeys(number for chain in chain_of.values() for number in chain))


def timeline(rounds: Sequence[RoundRecord]) -> Timeline:
    """For each worker and each slice of time, stack the shares that went to each kind of work."""
    spans = sorted(span for record in rounds for span in _spans_of(record))
    shift, end = spans[0].start, 0.0
    for number, span in enumerate(spans):
        shift += max(span.start - shift - end - _LONGEST_GAP_SECONDS, 0)
        spans[number] = span._replace(start=span.start - shift)
        end = max(end, span.start - shift + span.seconds)

    edges = np.linspace(0, max(end, 1e-6), TIMELINE_BINS + 1)
    workers = list(dict.fromkeys(span.worker for span in spans))
    busy = {worker: np.zeros((len(TIMELINE_KINDS), TIMELINE_BINS)) for worker in workers}
    for start, seconds, worker, kind in spans:
        busy[worker][TIMELINE_KINDS.index(kind)] += np.diff(np.clip(edges, start, start + seconds))

    def lane(worker: str) -> Lane:
        tops = np.minimum(busy[worker].cumsum(axis=0) / edges[1], 1)
        return Lane(worker, busy[worker].sum(axis=1).tolist(), list(map(_steps, tops)))

    lanes = list(map(lane, workers[:_MOST_LANES]))
    ticks = [(tick / edges[-1], f"{tick:g} s") for tick in Axis.over([0, end]).ticks if 0 <= tick <= end]
    return Timeline(lanes, len(workers) - len(lanes), end, ticks)


def _spans_of(record: RoundRecord) -> Iterator[_Span]:
    for chunk in record.chunks:
        start = chunk.started
        for kind, seconds in (
            ("fetch", chunk.fetch_seconds),
            ("load", chunk.load_seconds),
            ("fit", chunk.fit_seconds),
        ):
            yield _Span(start, seconds, chunk.worker, kind)
            start += seconds
    yield _Span(record.outer_step.started, record.outer_step.seconds, record.outer_step.worker, "average")


def _steps(shares: Array) -> str:
    """Return the SVG outline of a step curve that is 100 units high."""
    heights = np.rint(100 * (1 - shares)).astype(int)
    changes = np.flatnonzero(np.diff(heights, prepend=100))
    return "M0 100" + "".join(f"H{at}V{heights[at]}" for at in changes) + f"H{len(shares)}V100Z"
