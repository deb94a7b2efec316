"""Prediction with an exported Banking77 model, beside scikit-learn and fastText in the same run; and a
million rows through `predict` and through the scoring flow, which must agree."""

import argparse
import filecmp
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import data
import peers
from measuring import CHUNKWISE, Measured, measure, median_of, print_row

from chunkwise.pipeline import load_model

ROWS = 1_000_000


def milliseconds(answer: Callable[[list[str]], Any], texts: list[str]) -> float:
    times = []
    for text in texts:
        began = time.perf_counter()
        answer([text])
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_flag(parser)
    shared = parser.parse_args().data
    train, test = data.real_rows(shared, "Banking77")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)

        def chunkwise(*arguments: Any) -> Measured:
            return measure([CHUNKWISE, *arguments], CHUNKWISE_HOME=folder)

        source = data.write_csv(Path("bank.csv"), train)
        peers.prepare(
            source, data.write_csv(Path("large.csv"), itertools.islice(itertools.cycle(test), ROWS))
        )
        peers.train_fast_text(source, 2)
        Path("one.ft").write_text("where is my card\n")
        chunkwise("train", source, "--effort", "fast", "--vectors", shared / data.VECTORS)
        chunkwise("models", "export", "bank", "exported")

        texts, svm = [text for text, _ in test], peers.tf_idf_and_svm(1).fit(*zip(*train, strict=True))
        print_row("", "chunkwise", "Peer", is_header=True)
        ours, theirs = (
            milliseconds(each, texts)
            for each in (load_model("exported").predict_proba, svm.decision_function)
        )
        print_row("One text, in Python", f"{ours:.2f} ms", f"scikit-learn {theirs:.2f} ms")
        first, by_name = (
            median_of([chunkwise("predict", model, "--text", "where is my card") for _ in range(5)])
            for model in ("exported", "bank")
        )
        their_first = median_of(
            [measure(["fasttext", "predict-prob", "bank.bin", "one.ft"]) for _ in range(5)]
        )
        print_row(
            "The first answer of `predict`", f"{first.seconds:.2f} s", f"fastText {their_first.seconds:.2f} s"
        )
        print_row("The same, by the model's name", f"{by_name.seconds:.2f} s", "")
        direct = chunkwise("predict", "exported", "large.csv", "--output", "direct.csv")
        their_all = measure(["fasttext", "predict-prob", "bank.bin", "large.ft"])
        print_row("A million rows through `predict`", direct, f"fastText {their_all}")
        ours, theirs = (
            ROWS / (direct.seconds - first.seconds),
            ROWS / (their_all.seconds - their_first.seconds),
        )
        print_row("Rows a second after the first", f"{ours:,.0f}", f"fastText {theirs:,.0f}")
        flow = chunkwise("score", "exported", "large.csv", "flow.csv")
        is_equal = filecmp.cmp("direct.csv", "flow.csv", shallow=False)
        print_row("The same through `score`", f"{flow}, {'equal' if is_equal else 'DIFFERENT'} output", "")


if __name__ == "__main__":
    main()
