"""A synthetic click log in Criteo's format: chunkwise beside Vowpal Wabbit, L1, and `--max-delay`."""

import argparse
import dataclasses
import logging
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import safetensors.numpy
from click_data import COUNTS, write_log
from measuring import CHUNKWISE, Measured, measure, median_of, print_row
from peers import run_wabbit

from chunkwise.pipeline import steps
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.models.averaging.checkpoints import StoredCheckpoints
from chunkwise.pipeline.models.averaging.model import run_job
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store

WABBIT_RATES = (0.5, 0.15, 0.05)


def write_for_wabbit(log: Path, training_rows: int) -> np.ndarray:
    """Each count becomes a category by its logarithm. Returns the test labels."""
    names = list(map(str, range(40)))
    types = {name: pa.int64() if int(name) <= COUNTS else pa.string() for name in names}
    reader = pyarrow.csv.open_csv(
        log,
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True),
    )
    labels = []
    with log.with_name("train.vw").open("w") as train, log.with_name("test.vw").open("w") as test:
        for batch in reader:
            label, *fields = batch.columns
            for number, counts in enumerate(fields[:COUNTS]):
                buckets = pc.floor(pc.multiply(pc.ln(pc.add(counts, 3)), 3))
                fields[number] = buckets.cast(pa.int64()).cast(pa.string())
            names = (
                pc.binary_join_element_wise(chr(65 + n + 6 * (n > 25)), each, "")
                for n, each in enumerate(fields)
            )
            start = pc.if_else(pc.equal(label, 1), "1 |", "-1 |")
            lines = pc.binary_join_element_wise(start, *names, " ", null_handling="skip").to_pylist()
            left = max(training_rows - len(labels), 0)
            train.writelines(f"{line}\n" for line in lines[:left])
            test.writelines(f"{line}\n" for line in lines[left:])
            labels += label.to_pylist()
    return np.array(labels[training_rows:])


def wabbit(folder: Path, labels: np.ndarray, rate: float) -> tuple[float, float]:
    """Its log loss, and the seconds for reading and training."""
    os.sync()
    began, model, answers = time.perf_counter(), folder / "model.vw", folder / "answers"
    run_wabbit("-d", folder / "train.vw", "-f", model, "-b", 24, "--loss_function", "logistic", "-l", rate)
    seconds = time.perf_counter() - began
    run_wabbit("-d", folder / "test.vw", "-i", model, "-t", "-p", answers)
    logits = np.loadtxt(answers)
    return float(np.mean(np.logaddexp(0, logits) - labels * logits)), seconds


class Trained(NamedTuple):
    run: Measured
    weights: int
    work_bytes: int


def chunkwise(log: Path, *flags: Any) -> Trained:
    """A run on a small log first makes the databases and the kernels."""
    with tempfile.TemporaryDirectory() as home:
        write_log(small := Path(home, "small.txt"), 100_000)
        measure([CHUNKWISE, "train", small, *flags], CHUNKWISE_HOME=home)
        shutil.rmtree(work := Path(home, "work"))
        run = measure([CHUNKWISE, "train", log, "--json", *flags], CHUNKWISE_HOME=home)
        stored = next(Path(home).glob(f"mlflow/*/{log.stem}/**/weights.*"))
        size = sum(path.stat().st_size for path in work.rglob("*"))
        return Trained(run, safetensors.numpy.load_file(stored)["weights"].size, size)


def print_runs(title: str, results: Sequence[Trained]) -> None:
    runs, weights = [each.run for each in results], results[0].weights
    seconds = [sum(run.result["seconds"][step] for step in ("download", "tokenize", "train")) for run in runs]
    typical = median_of(runs)
    whole = (
        f"{typical}; {typical.helper_gigabytes:.1f} GB a worker; {results[0].work_bytes / 1e9:.2f} GB on disk"
    )
    print_row(title, f"{typical.result['test']['log_loss']:.5f}", spread(seconds), whole, f"{weights:,}")


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


@dataclasses.dataclass(frozen=True)
class Pausing:
    """One chunk step in ten, seeded, pauses."""

    learner: Any
    seconds: float

    @property
    def roles(self) -> Any:
        return self.learner.roles

    def initial_state(self) -> Any:
        return self.learner.initial_state()

    def logits(self, state: Any, block: Any) -> Any:
        return self.learner.logits(state, block)

    def local_step(self, state: Any, pieces: Any, step: Any) -> Any:
        time.sleep(self.seconds * (np.random.default_rng(step.seed).random() < 0.1))
        return self.learner.local_step(state, pieces, step)


def delays(log: Path) -> None:
    def timed(pause: float, max_delay: int) -> tuple[float, Any]:
        learner = Pausing(job.setup.learner, pause)
        paused = dataclasses.replace(
            job,
            setup=dataclasses.replace(job.setup, learner=learner),
            schedule=job.schedule._replace(max_delay=max_delay),
        )
        with cluster.step("train") as executor, tempfile.TemporaryDirectory(dir=log.parent) as folder:
            began = time.perf_counter()
            progress = run_job(paused, executor, StoredCheckpoints(folder)).progress
            return time.perf_counter() - began, progress

    logging.disable()
    settings, store = Settings(str(log), chunks=4, workers=4), Store()
    with closing(Cluster(settings, store)) as cluster:
        run = Run(settings, store, cluster)
        data = steps.tokenize(run, steps.download(run))
        job = data.recipe.model.job(data.recipe.training_rows(cluster, store))
        chunks = [chunk for record in timed(0, 0)[1].records for chunk in record.chunks]
        median = statistics.median(chunk.fit_seconds + chunk.load_seconds for chunk in chunks)
        print_row(f"`--max-delay`, with pauses of {5 * median:.2f} s", "Training", "Log loss", is_header=True)
        for max_delay in (0, 2):
            seconds = statistics.median(timed(5 * median, max_delay)[0] for _ in range(3))
            own = Run(dataclasses.replace(settings, max_delay=max_delay), store, cluster)
            candidate = steps.train(own, steps.tokenize(own, steps.download(own)))  # pauses change no weight
            print_row(max_delay, f"{seconds:.1f} s", f"{steps.validate(own, candidate).test.log_loss:.5f}")


def chunk_counts(log: Path) -> None:
    """Show that too few rounds cost accuracy, and that more chunks hardly do."""
    print_row("Chunks", "Rows in a step", "Log loss", "Training", is_header=True)
    for chunks, step in ((8, 58_000), (8, 203_000), (16, 29_000), (16, 58_000)):
        result = chunkwise(log, "--chunks", chunks, "--average-every", step).run.result
        print_row(
            chunks, f"{step:,}", f"{result['test']['log_loss']:.5f}", f"{result['seconds']['train']:.1f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--l1", type=float, default=2)
    parser.add_argument("--chunk-counts", action="store_true", help="compare those, as with --rows 8100000")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CHUNKWISE_HOME"] = folder
        log, training_rows = Path(folder, "clicks.txt"), -(-options.rows * 9 // 10)
        true_losses = write_log(log, options.rows)
        if options.chunk_counts:
            chunk_counts(log)
            return
        labels = write_for_wabbit(log, training_rows)
        print_row(
            "Synthetic clicks", "Log loss", "Reading and training", "Whole command", "Weights", is_header=True
        )
        print_row("The true model", f"{true_losses[training_rows:].mean():.5f}", "", "", "")
        # In turns, because a shared machine's speed drifts.
        theirs, plain, sparse = zip(
            *(
                (wabbit(log.parent, labels, rate), chunkwise(log), chunkwise(log, "--l1", options.l1))
                for rate in WABBIT_RATES
            ),
            strict=True,
        )
        losses, seconds = zip(*theirs, strict=True)
        print_row("Vowpal Wabbit", f"{min(losses):.5f}", spread(seconds), "", "")
        print_runs("chunkwise", plain)
        print_runs(f"chunkwise `--l1 {options.l1:g}`", sparse)
        delays(log)


if __name__ == "__main__":
    main()
