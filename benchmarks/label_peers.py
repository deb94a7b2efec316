"""The peers for several labels a row. Each runs as `python label_peers.py PEER FOLDER` on GoEmotions.

Each label's threshold is the one with the best F1 on `dev.tsv`, so a peer has more rows than chunkwise.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

LABELS = 28


class Part(NamedTuple):
    texts: list[str]
    has_label: NDArray[np.bool_]


def read(path: Path) -> Part:
    cells = [line.split("\t") for line in path.read_text().splitlines()]
    marks = [[str(label) in row[1].split(",") for label in range(LABELS)] for row in cells]
    return Part([row[0] for row in cells], np.array(marks))


def scikit_learn(train: Part, texts: list[str]) -> NDArray[np.float64]:
    words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2, token_pattern=r"\w+|[^\w\s]")
    model = make_pipeline(words, OneVsRestClassifier(LogisticRegression(C=3, solver="liblinear")))
    return model.fit(*train).predict_proba(texts)


def fast_text(train: Part, texts: list[str]) -> NDArray[np.float64]:
    def line(text: str) -> str:
        return " ".join(re.findall(r"\w+|[^\w\s]", text.lower())) + "\n"

    with tempfile.TemporaryDirectory() as folder:
        with (rows := Path(folder, "rows")).open("w") as file:
            for text, marks in zip(*train, strict=True):
                file.write("".join(f"__label__{label} " for label in np.flatnonzero(marks)) + line(text))
        # These were the best of six settings on dev.tsv.
        flags = ["-loss", "one-vs-all", "-epoch", "5", "-lr", "0.5", "-thread", "2", "-verbose", "0"]
        subprocess.run(["fasttext", "supervised", "-input", rows, "-output", rows, *flags], check=True)
        command = ["fasttext", "predict-prob", f"{rows}.bin", "-", "-1"]
        answers = subprocess.check_output(command, input="".join(map(line, texts)), text=True)
    scores = np.zeros((len(texts), LABELS))
    for row, answer in enumerate(answers.splitlines()):
        for label, probability in re.findall(r"__label__(\d+) (\S+)", answer):
            scores[row, int(label)] = float(probability)
    return scores


def best_threshold(has_label: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    precision, recall, thresholds = precision_recall_curve(has_label, scores)
    return thresholds[(precision * recall / (precision + recall).clip(1e-9))[:-1].argmax()]


PEERS = {"scikit-learn": scikit_learn, "fastText": fast_text}

if __name__ == "__main__":
    train, dev, test = (read(Path(sys.argv[2], f"{part}.tsv")) for part in ("train", "dev", "test"))
    on_dev, on_test = np.split(PEERS[sys.argv[1]](train, dev.texts + test.texts), [len(dev.texts)])
    said = on_test >= list(map(best_threshold, dev.has_label.T, on_dev.T))
    found = {f"{kind}_f1": f1_score(test.has_label, said, average=kind) for kind in ("macro", "micro")}
    found["precision_at_1"] = test.has_label[np.arange(len(said)), on_test.argmax(axis=1)].mean()
    print(json.dumps({"test": found}))
