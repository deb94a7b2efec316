"""Trains 2^26 weights with the command, on a synthetic click log with 22 columns of random ids.
It needs 16 GB of memory and 15 GB of disk."""

import json
import tempfile
from pathlib import Path

from click_data import write_log
from measuring import CHUNKWISE, measure, print_row

FEATURES = 2**26
FLAGS = ("--hash-bits", 28, "--min-count", 1, "--max-features", FEATURES)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        losses = write_log(log := Path(home, "ids.txt"), 5_000_000, id_columns=22)
        run = measure([CHUNKWISE, "train", log, "--json", *FLAGS], CHUNKWISE_HOME=home)
        stored = next(Path(home).glob("mlflow/*/ids/**/rounds.jsonl"))
        rounds = [json.loads(line) for line in stored.read_text().splitlines()]
    chunks = [chunk for each in rounds for chunk in each["chunks"]]
    print(f"{run}; the largest worker {run.helper_gigabytes:.1f} GB; steps {run.result['seconds']}")
    print(
        f"Log loss {run.result['test']['log_loss']:.5f}; the true model's is {losses[-500_000:].mean():.5f}"
    )
    print_row("Rounds", "Shards", "The state", "Held by a local step", "Its change", is_header=True)
    largest = (max(chunk[key] for chunk in chunks) for key in ("state_bytes", "change_bytes"))
    print_row(
        len(rounds), rounds[0]["shards"], *(f"{size / 1e6:.0f} MB" for size in (8 * FEATURES, *largest))
    )


if __name__ == "__main__":
    main()
