"""Measures the constants of a round's cost model one by one, checks the model against whole rounds on IMDB
x 10, and prints what it predicts for larger clusters."""

import argparse
import dataclasses
import itertools
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import data
import numpy as np
from measuring import print_row
from round_model import STATE_BYTES, Costs, estimate

from chunkwise.pipeline import train as steps
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.models.protocol import Piece, Step
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.training.changes import add_changes
from chunkwise.pipeline.training.rounds import FAN_IN, Beginning, Round, Setup, submit_round

CHECKED = ((2, 100), (2, 25_000), (8, 1000), (8, 7000), (32, 1000), (128, 100))  # chunks, and rows a step
ROUNDS = 6
DEFAULT_ROWS = 25_000


def seconds(action: Callable[[], Any]) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return statistics.median([once() for _ in range(6)][1:])


def pieces_of(setup: Setup, blocks: list[Any], rows: int, chunk: int = 0) -> list[Piece]:
    planned = setup.schedule.rows(blocks, 1, chunk, range(rows))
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
        step,
        seconds(lambda: add_changes(changes)) / sum(sizes),
        seconds(lambda: setup.averaging.outer_step(state, {}, total, learner.roles)) / total_size,
    )


def cluster_costs(cluster: Cluster, size: int) -> tuple[float, float, float]:
    def chain(size: int, links: int = 20) -> None:
        handle = None
        for link in range(links):
            handle = cluster.submit("link", lambda _: np.empty(size, np.uint8), handle, near=link % 2 / 2)
        cluster.gather([cluster.submit("end", len, handle)])

    task = seconds(lambda: cluster.gather([cluster.submit("nothing", int) for _ in range(500)])) / 500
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


def round_seconds(cluster: Cluster, setup: Setup, blocks: list[Any], chunks: int, rows: int) -> float:
    """Every chunk draws its rows from all the blocks."""
    position, records = cluster.submit("begin", Beginning.open, Beginning(setup.learner)), []
    for epoch in range(ROUNDS + 1):
        position, record = submit_round(
            cluster, setup, [position], [blocks] * chunks, Round(epoch, range(rows), 1)
        )
        records.append(record)
    ends = [each.outer_step.started + each.outer_step.seconds for each in cluster.gather(records)]
    return float(np.median(np.diff(ends)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_flag(parser)
    reviews = data.real_rows(parser.parse_args().data, "IMDB")[0]
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CHUNKWISE_HOME"] = folder
        source = data.write_csv(Path(folder, "large.csv"), data.recombined_reviews(reviews, 250_000))
        settings, store = Settings(str(source), vectors="none", workers=2), Store()
        run = Run(settings, store, InProcess())
        tokenized = steps.tokenize(run, steps.download(run))
        job = tokenized.recipe.job(tokenized.blocks)
        setup, blocks = job.setup, [block for chunk in job.chunks for block in chunk.train]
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

        print_row("Workers", "Chunks", "Rows a step", "Model", "Measured", is_header=True)
        for workers in (1, 2):
            with closing(Cluster(dataclasses.replace(settings, workers=workers), store)) as cluster:
                for chunks, rows in CHECKED:
                    expected = sum(estimate(costs, touched, features, chunks, workers, rows))
                    measured = round_seconds(cluster, setup, blocks, chunks, rows)
                    print_row(workers, chunks, f"{rows:,}", f"{expected:.3f} s", f"{measured:.3f} s")

    parts = ("Training", "Merging", "Transfers", "Scheduling")
    print_row("Predicted: workers", "Rows a step", *parts, "Rows a second", is_header=True)
    costs = costs._replace(byte=max(costs.byte, 8 / 10e9))  # a network of 10 Gbit/s
    for rows in (DEFAULT_ROWS, 40 * DEFAULT_ROWS):
        for workers in (8, 64, 512):
            times = estimate(costs, touched, features, workers, workers, rows)
            rate = float(f"{workers * rows / sum(times):.2g}")
            print_row(workers, f"{rows:,}", *(f"{each:.2f} s" for each in times), f"{rate:,.0f}")


if __name__ == "__main__":
    main()
