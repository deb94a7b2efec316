"""The networks on real data, each with its defaults, on 8 chunks and 2 workers; and the LSTM's speed beside a
plain one-thread PyTorch loop over the same network and minibatches."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import torch
from data import SETS, VECTORS, add_data_flag
from measuring import CHUNKWISE, measure

from chunkwise.pipeline import steps
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.store.outputs import Store

NEWS = SETS["20 Newsgroups"][0]
RUNS = {
    "news-lstm": (NEWS, "lstm"),
    "news-gru": (NEWS, "gru"),
    "news-cnn": (NEWS, "cnn"),
    "imdb-lstm": (SETS["IMDB"][0], "lstm"),
    "fashion-convnet": ("/usr/share/datasets/fashion-mnist", "convnet"),
    "cifar-convnet": ("cifar10-subset.tar.gz", "convnet"),
}


def plain_rows_a_second(source: Path, vectors: Path) -> float:
    """Over two chunks' rows of the first epoch."""
    run = Run(
        Settings(str(source), model="lstm", chunks=8, vectors=str(vectors), name="plain"),
        Store(),
        InProcess(),
    )
    data = steps.tokenize(run, steps.download(run))
    job = data.recipe.model.job(data.recipe.training_rows(InProcess(), run.store))
    blueprint, sampler = job.setup.learner.blueprint, job.setup.sampler
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    network = blueprint.build(map_arrays(job.setup.learner.words_url)["embeddings"])
    network.embedding.sparse = True
    dense = [each for name, each in network.named_parameters() if not name.startswith("embedding")]
    optimizers = [torch.optim.Adagrad(network.embedding.parameters(), 0.2), torch.optim.Adam(dense, 0.003)]
    batches = []
    for number, chunk in enumerate(job.chunks[:2]):
        for address, rows in sampler.rows(chunk.train, 1, number, range(sampler.minibatches(chunk.train))):
            block = map_arrays(address.location)
            for start in range(0, len(rows), sampler.batch_size):
                own = rows[start : start + sampler.batch_size]
                inputs = blueprint.configuration.tensors(block, own, "cpu")
                batches.append((inputs, torch.tensor(block["labels"][own]).long()))
    began = time.perf_counter()
    for inputs, labels in batches:
        network.zero_grad()
        torch.nn.functional.cross_entropy(network(**inputs), labels).backward()
        for optimizer in optimizers:
            optimizer.step()
    return sum(len(labels) for _, labels in batches) / (time.perf_counter() - began)


def our_rows_a_second(home: Path) -> float:
    """From the first round to the last, so with the validation and the checkpoints between them."""
    rounds = [json.loads(line) for line in next(home.rglob("rounds.jsonl")).read_text().splitlines()]
    began, last = min(chunk["started"] for chunk in rounds[0]["chunks"]), rounds[-1]["outer_step"]
    return sum(each["rows"] for each in rounds) / (last["started"] + last["seconds"] - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flag(parser)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=f"of {', '.join(RUNS)}")
    options = parser.parse_args()
    for title in options.runs:
        source, model, vectors = options.data / RUNS[title][0], RUNS[title][1], options.data / VECTORS
        with tempfile.TemporaryDirectory() as home:
            os.environ["CHUNKWISE_HOME"] = home
            flags = ["--model", model, "--vectors", vectors, "--chunks", "8", "--workers", "2", "--json"]
            run = measure([CHUNKWISE, "train", source, *flags], CHUNKWISE_HOME=home)
            ours = our_rows_a_second(Path(home))
            print(
                f"| {title} | {run.result['test']['accuracy']:.2%} | {run} | {ours:,.0f} rows/s |", flush=True
            )
            if title == "news-lstm":
                plain = plain_rows_a_second(source, vectors)
                print(f"A plain loop: {plain:,.0f} rows/s; ratio {ours / plain:.2f}", flush=True)


if __name__ == "__main__":
    main()
