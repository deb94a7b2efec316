"""The peer: scikit-learn's sublinear TF-IDF with word pairs and LinearSVC, on the same files."""

import csv
import json
import sys
import tarfile

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

Rows = list[tuple[str, str]]


def peer_model() -> Pipeline:
    return make_pipeline(TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2)), LinearSVC())


def from_csv(path: str) -> Rows:
    with open(path, newline="", encoding="utf-8") as file:  # noqa: PTH123
        return [(text, label) for text, label in list(csv.reader(file))[1:]]


def from_archive(path: str) -> tuple[Rows, Rows]:
    train: Rows = []
    test: Rows = []
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            part, label, _ = ["", "", *member.name.split("/")][-3:]
            if (
                part.endswith(("train", "test"))
                and label != "unsup"
                and (file := archive.extractfile(member))
            ):
                (test if part.endswith("test") else train).append((file.read().decode("latin-1"), label))
    return train, test


if __name__ == "__main__":
    train, test = map(from_csv, sys.argv[1:]) if sys.argv[2:] else from_archive(sys.argv[1])
    model = peer_model()
    model.fit(*zip(*train, strict=True))
    print(json.dumps({"test": {"accuracy": model.score(*zip(*test, strict=True))}}))
