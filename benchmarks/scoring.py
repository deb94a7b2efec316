"""How long one short text takes, beside scikit-learn in the same run; and a million rows through `predict`
and through the scoring flow, which must agree."""

import argparse
import csv
import filecmp
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from data import SETS, VECTORS, add_data_flag
from measuring import CHUNKWISE, measure
from peer import from_csv, peer_model

from chunkwise.pipeline import load_model


def milliseconds(predict_proba, texts: list[str]) -> float:
    times = []
    for text in texts:
        began = time.perf_counter()
        predict_proba([text])
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flag(parser)
    data = parser.parse_args().data
    train, test = (str(data / name) for name in SETS["Banking77"])
    texts = [text for text, _ in from_csv(test)]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["CHUNKWISE_HOME"] = folder
        subprocess.run(
            [CHUNKWISE, "train", train, "--name", "bank", "--vectors", data / VECTORS],
            check=True,
            stdout=sys.stderr,
        )
        ours = milliseconds(load_model("bank").predict_proba, texts)
        theirs = milliseconds(peer_model().fit(*zip(*from_csv(train), strict=True)).decision_function, texts)
        print(f"One text: {ours:.3f} ms, scikit-learn {theirs:.3f} ms, ratio {ours / theirs:.2f}")

        with Path("large.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("id", "text"), *zip(range(10**6), itertools.cycle(texts))])
        direct = measure(
            [CHUNKWISE, "predict", "bank", "large.csv", "--output", "direct.csv"], CHUNKWISE_HOME=folder
        )
        flow = measure([CHUNKWISE, "score", "bank", "large.csv", "flow.csv"], CHUNKWISE_HOME=folder)
        print(
            f"A million rows: predict {direct}; score {flow}; "
            f"equal: {filecmp.cmp('direct.csv', 'flow.csv', False)}"
        )


if __name__ == "__main__":
    main()
