"""Measures the constants of a round's cost model one by one, checks the model against whole rounds on IMDB
x 10, and prints what it predicts for larger clusters.

The predictions assume one chunk a worker, blocks that are already loaded, and no TLS.
"""

import argparse
import dataclasses
import itertools
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import data
import numpy as np
from measuring import print_row
from round_model import STATE_BYTES, Costs, Shape, estimate, seconds_on

from chunkwise.pipeline import steps
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.core.environment import usable_cores
from chunkwise.pipeline.models.averaging.changes import add_changes
from chunkwise.pipeline.models.averaging.graph import opened, submit_rounds
from chunkwise.pipeline.models.averaging.positions import beginning, shards_for
from chunkwise.pipeline.models.averaging.protocol import Piece, Schedule, Step
from chunkwise.pipeline.models.averaging.rounds import FAN_IN, Round, Setup
from chunkwise.pipeline.models.linear.model import STEP_GROWTH, Linear
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store

# Each has the chunks, the rows of a local step, and the shards.
CHECKED = ((2, 25_000, 1), (8, 1000, 1), (8, 7000, 1), (32, 1000, 1), (128, 100, 1), (8, 7000, 8))
MANY_WORKERS = (8, 32, 64)  # Each has one chunk, and they share the machine's cores.
ROUNDS = 4
DEFAULT_ROWS = 25_000
LARGE_FEATURES, NEW_FEATURES_A_ROW = 2**26, 40


def seconds(action: Callable[[], Any]) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return statistics.median([once() for _ in range(6)][1:])


def pieces_of(setup: Setup, blocks: list[Any], rows: int, chunk: int = 0) -> list[Piece]:
    planned = setup.sampler.rows(blocks, 1, chunk, range(rows))
    return [Piece(setup.load_block(block.location), own) for block, own in planned]


def work_costs(setup: Setup, blocks: list[Any]) -> tuple[float, float, float, float]:
    """To be run on a worker, whose allocator is set up otherwise than ours."""
    learner, state, rows = setup.learner, setup.learner.initial_state(), 10_000

    chunks = itertools.count()  # other rows each time, or the processor's cache would hold them

    def change(rows: int) -> Any:
        pieces = pieces_of(setup, blocks, rows, next(chunks))
        deltas = learner.local_step(state, pieces, Step(1, 1.0, (0,))).deltas
        return setup.averaging.change_of(deltas, rows, state, learner.roles)

    changes = [change(rows) for _ in range(FAN_IN)]
    total, step = add_changes(changes), seconds(lambda: change(1))
    *sizes, total_size = (len(each.arrays["weights"].values) for each in (*changes, total))
    return (
        (seconds(lambda: change(rows)) - step) / rows,
        step / learner.features,
        seconds(lambda: add_changes(changes)) / sum(sizes),
        seconds(lambda: setup.averaging.outer_step(state, {}, total, learner.roles)) / total_size,
    )


def cluster_costs(cluster: Cluster, size: int) -> tuple[float, float, float]:
    def chain(size: int, links: int = 20) -> None:
        handle = None
        for link in range(links):
            handle = cluster.submit("link", lambda _: np.empty(size, np.uint8), handle, near=link % 2 / 2)
        cluster.gather([cluster.submit("end", len, handle)])

    def many() -> None:
        with cluster.span("tasks"):
            cluster.gather([cluster.submit("nothing", int, near=number / 500) for number in range(500)])

    task = seconds(many) / 500
    small, large = (seconds(lambda each=each: chain(each)) / 20 for each in (1, size))
    return (large - small) / size, task, small - task


def touched_curve(setup: Setup, blocks: list[Any]) -> Callable[[int], float]:
    """Beyond the rows that there are, all features."""
    counts, touched = np.geomspace(1, sum(block.rows for block in blocks), 12).astype(int), []
    for rows in counts.tolist():
        state, pieces = setup.learner.initial_state(), pieces_of(setup, blocks, rows)
        touched.append(
            len(setup.learner.local_step(state, pieces, Step(1, 1.0, (0,))).deltas["weights"].rows)
        )
    return lambda rows: float(np.exp(np.interp(np.log(rows), np.log(counts), np.log(touched))))


def reports_of(cluster: Cluster, setup: Setup, blocks: list[Any], shape: Shape) -> list[Any]:
    """Run some rounds, and return each shard's report of each. Every chunk draws its rows from all blocks."""
    rounds = [Round(epoch, range(shape.rows), 1) for epoch in range(ROUNDS + 1)]
    with cluster.span("rounds"):
        start = opened(cluster, beginning(setup.learner, shape.shards))
        reports = submit_rounds(cluster, setup, start, [blocks] * shape.chunks, rounds)[1]
    return [cluster.gather(own) for own in reports]


def round_seconds(reports: list[Any]) -> float:
    ends = [max(each.outer_step.started + each.outer_step.seconds for each in own) for own in reports]
    return float(np.median(np.diff(ends)))


@contextmanager
def large_reviews(description: str) -> Iterator[tuple[Settings, Store, Setup, list[Any]]]:
    """Tokenize IMDB x 10, and yield what it takes to run rounds on it."""
    parser = argparse.ArgumentParser(description=description)
    data.add_data_flag(parser)
    reviews = data.real_rows(parser.parse_args().data, "IMDB")[0]
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CHUNKWISE_HOME"] = folder
        source = data.write_csv(Path(folder, "large.csv"), data.recombined_reviews(reviews, 250_000))
        settings, store = Settings(str(source), effort="fast", vectors="none", workers=2), Store()
        run = Run(settings, store, InProcess())
        tokenized = steps.tokenize(run, steps.download(run))
        job = tokenized.recipe.model.job(tokenized.recipe.training_rows(InProcess(), store))
        yield settings, store, job.setup, [block for chunk in job.chunks for block in chunk.train]


def print_predictions(costs: Costs, touched: Callable[[int], float], features: int) -> None:
    def spread(rows: int) -> float:
        return -LARGE_FEATURES * float(np.expm1(-rows * NEW_FEATURES_A_ROW / LARGE_FEATURES))

    parts = ("Training", "Merging", "Transfers", "Scheduling")
    titles = (
        "Features",
        "Shards",
        "Workers",
        "Rows in a local step",
        *parts,
        "Rows a second",
        "Of the ideal",
    )
    print_row(*titles, is_header=True)
    costs = costs._replace(byte=max(costs.byte, 8 / 10e9))  # a network of 10 Gbit/s
    texts, tables = Schedule(step_growth=STEP_GROWTH), Linear().table_schedule()
    shapes = [Shape(touched, features, texts.step_rows(each), each, each) for each in (8, 16, 32, 64, 128)]
    shapes += [
        Shape(spread, LARGE_FEATURES, tables.step_rows(each), each, each, shards_for(each))
        for each in (8, 16, 32, 64, 128)
    ]
    for shape in shapes:
        times, alone = estimate(costs, shape), sum(estimate(costs, shape._replace(workers=1)))
        rate = float(f"{shape.workers * shape.rows / sum(times):.2g}")
        sizes = (f"{shape.features:,}", shape.shards, shape.workers, f"{shape.rows:,}")
        share = alone / sum(times) / shape.workers  # One worker would train all the chunks in turn.
        print_row(*sizes, *(f"{each:.2f} s" for each in times), f"{rate:,.0f}", f"{share:.0%}")


def main() -> None:
    with large_reviews(__doc__) as (settings, store, setup, blocks):
        touched, features = touched_curve(setup, blocks), setup.learner.features

        with closing(Cluster(settings, store)) as cluster:
            [work] = cluster.gather([cluster.submit("measure", work_costs, setup, blocks)])
            costs = Costs(*work, *cluster_costs(cluster, features * STATE_BYTES))
        print(
            f"{features:,} features;",
            ", ".join(f"{name} {cost:.2g} s" for name, cost in costs._asdict().items()),
        )
        print(
            "Features touched:", ", ".join(f"{touched(n):,.0f} by {n:,} rows" for n in (1000, DEFAULT_ROWS))
        )

        print_row("Workers", "Chunks", "Shards", "Rows a step", "Model", "Measured", is_header=True)
        checked = {1: CHECKED, 2: CHECKED} | {
            each: ((each, DEFAULT_ROWS, 1), (each, 8 * DEFAULT_ROWS, 1), (each, 7000, shards_for(each)))
            for each in MANY_WORKERS
        }
        for workers, cases in checked.items():
            with closing(Cluster(dataclasses.replace(settings, workers=workers), store)) as cluster:
                for chunks, rows, shards in cases:
                    shape = Shape(touched, features, rows, chunks, workers, shards)
                    times = (
                        seconds_on(usable_cores(), costs, shape),
                        round_seconds(reports_of(cluster, setup, blocks, shape)),
                    )
                    print_row(workers, chunks, shards, f"{rows:,}", *(f"{each:.3f} s" for each in times))
    print_predictions(costs, touched, features)


if __name__ == "__main__":
    main()
