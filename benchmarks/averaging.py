"""Test accuracy by the number of chunks and the averaging rule: the mean of three seeds.

It runs the steps in one process for each data set, which gives the same weights as any cluster.
"""

import argparse
import logging
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from data import SETS, VECTORS, add_data_flag, real_rows, write_csv

from chunkwise.pipeline import steps
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store

SEEDS = (0, 1, 2)
RECIPES: dict[str, dict[str, Any]] = {
    "1 chunk": {"chunks": 1},
    "2 chunks (the default here)": {"chunks": 2},
    "8 chunks": {"chunks": 8},
    "32 chunks": {"chunks": 32},
    "64 chunks": {"chunks": 64},
    "128 chunks": {"chunks": 128},
    "8 chunks, `--averaging mean`": {"chunks": 8, "averaging": "mean"},
    "32 chunks, `--averaging mean`": {"chunks": 32, "averaging": "mean"},
}


def column(data: Path, title: str) -> list[str]:
    logging.disable()
    with tempfile.TemporaryDirectory() as home:
        os.environ["CHUNKWISE_HOME"] = home
        source, test = (
            str(write_csv(Path(home, name), sorted(rows, key=lambda row: row[::-1])))
            for name, rows in zip(("train.csv", "held-out.csv"), real_rows(data, title), strict=True)
        )
        cells = []
        for recipe in RECIPES.values():
            accuracies, epochs = [], []
            for seed in SEEDS:
                run = Run(
                    Settings(
                        source, test=test, effort="fast", vectors=str(data / VECTORS), seed=seed, **recipe
                    ),
                    Store(),
                    InProcess(),
                )
                candidate = steps.train(run, steps.tokenize(run, steps.download(run)))
                accuracies.append(steps.validate(run, candidate).test.accuracy)
                epochs.append(len(candidate.lineage.training.epochs))
            cells.append(f"{100 * statistics.mean(accuracies):.2f} ({statistics.mean(epochs):.1f})")
        return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flag(parser)
    data = parser.parse_args().data
    with ProcessPoolExecutor(min(len(SETS), os.cpu_count() or 1)) as pool:
        columns = list(pool.map(column, [data] * len(SETS), SETS))
    print(f"| Accuracy in % (epochs) | {' | '.join(SETS)} |\n|{'---|' * (1 + len(SETS))}")
    for row in zip(RECIPES, *columns, strict=True):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
