"""A synthetic log in Criteo's format, from a known logistic model."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

ROWS_AT_ONCE = 250_000
# From a handful of values to millions, as in the real logs. Each column's values follow Zipf's law.
CATEGORIES = np.geomspace(4, 5_000_000, 26).astype(int)
COUNTS = 13
BIAS = -3.6  # gives about 6% clicks


def write_log(path: Path, rows: int, seed: int = 0, id_columns: int = 0) -> np.ndarray:
    """Returns each row's loss under the true model. The last `id_columns` hold random values of no effect."""
    random = np.random.default_rng(seed)
    effects = [random.normal(0, 0.45, size) * (random.random(size) < 0.3) for size in CATEGORIES]
    waves, gaps = random.normal(0, 0.15, (COUNTS, 2)), random.uniform(0, 0.4, COUNTS + len(CATEGORIES))
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    losses = []
    with path.open("wb") as file:
        for start in range(0, rows, ROWS_AT_ONCE):
            count = min(ROWS_AT_ONCE, rows - start)
            logits, columns = np.full(count, BIAS), []
            is_empty = random.random((len(gaps), count)) < gaps[:, None] ** 2
            for column, (slope, wave) in enumerate(waves):
                values = random.lognormal(column % 5, 1.5, count).astype(int) - 2 * (column == 1)
                logs = np.log1p(values.clip(0)) - column % 5
                logits += (slope * logs / 2 + wave * np.sin(logs)) * ~is_empty[column]
                columns.append(pa.array(values, mask=is_empty[column]))
            for column, effect in enumerate(effects, COUNTS):
                ranks = ((len(effect) + 1) ** random.random(count)).astype(np.int64) - 1
                if column < len(gaps) - id_columns:
                    logits += effect[ranks] * ~is_empty[column]
                else:
                    ranks = random.integers(2**31, size=count)
                codes = (ranks + 7919 * column) * 2654435761
                letters = digits[codes[:, None] >> np.arange(0, 32, 4) & 15].view("S8").reshape(-1)
                columns.append(pa.array(letters, pa.binary(), mask=is_empty[column]).cast(pa.string()))
            labels = random.random(count) < 1 / (1 + np.exp(-logits))
            losses.append(np.logaddexp(0, logits) - labels * logits)
            table = pa.table([labels.astype(np.int8), *columns], names=list(map(str, range(40))))
            pyarrow.csv.write_csv(table, file, options)
    return np.concatenate(losses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    arguments = parser.parse_args()
    print(f"The true model's log loss: {write_log(arguments.path, arguments.rows).mean():.5f}")
