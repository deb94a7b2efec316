"""The peers. Each runs as `python peers.py PEER TRAIN TEST LONGEST_NGRAM`, and prints its accuracy.

Vowpal Wabbit and fastText read their own formats, which `prepare` writes beside the CSV files, off the clock.
"""

import json
import operator
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from data import read_csv

PASSES = 5
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SETFIT_STEPS = 300  # By default it would draw every pair of rows, which takes days on a CPU.


def prepare(train: Path, test: Path) -> None:
    numbers: dict[str, int] = {}
    for source in (train, test):
        with source.with_suffix(".vw").open("w") as wabbit, source.with_suffix(".ft").open("w") as fasttext:
            for text, label in read_csv(source):
                words = " ".join(re.findall(r"\w+", text.lower()))
                print(numbers.setdefault(label, len(numbers) + 1), "|", words, file=wabbit)
                print(f"__label__{numbers[label]}", words, file=fasttext)
    train.with_suffix(".labels").write_text(str(len(numbers)))


def tf_idf_and_svm(longest_ngram: int) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    return make_pipeline(TfidfVectorizer(sublinear_tf=True, ngram_range=(1, longest_ngram)), LinearSVC())


def scikit_learn(train: Path, test: Path, longest_ngram: int) -> float:
    model = tf_idf_and_svm(longest_ngram).fit(*zip(*read_csv(train), strict=True))
    return model.score(*zip(*read_csv(test), strict=True))


def run_wabbit(*arguments: object) -> None:
    from vowpalwabbit import Workspace

    Workspace(arg_list=["--quiet", *map(str, arguments)]).finish()


def vowpal_wabbit(train: Path, test: Path, longest_ngram: int) -> float:
    model, cache, answers = (train.with_suffix(ending) for ending in (".model", ".cache", ".answers"))
    run_wabbit(
        *("-d", train.with_suffix(".vw"), "-f", model, "--cache_file", cache, "-k", "--holdout_off"),
        *("--oaa", train.with_suffix(".labels").read_text(), "--loss_function", "logistic"),
        *("-b", 24, "--passes", PASSES, *(("--ngram", longest_ngram) if longest_ngram > 1 else ())),
    )
    run_wabbit("-d", test.with_suffix(".vw"), "-i", model, "-t", "-p", answers)
    with test.with_suffix(".vw").open() as rows:
        pairs = zip(rows, answers.read_text().split(), strict=True)
        right = [row.startswith(f"{answer} ") for row, answer in pairs]
    return sum(right) / len(right)


def train_fast_text(train: Path, longest_ngram: int) -> Path:
    files = ("-input", train.with_suffix(".ft"), "-output", train.with_suffix(""))
    flags = ("-epoch", "25", "-lr", "1", "-wordNgrams", str(longest_ngram), "-thread", "2", "-verbose", "0")
    subprocess.run(["fasttext", "supervised", *files, *flags], check=True)
    return train.with_suffix(".bin")


def fast_text(train: Path, test: Path, longest_ngram: int) -> float:
    model, rows = train_fast_text(train, longest_ngram), test.with_suffix(".ft")
    answers = subprocess.check_output(["fasttext", "predict", model, rows], text=True).split()
    with rows.open() as lines:
        return sum(line.split()[0] == answer for line, answer in zip(lines, answers, strict=True)) / len(
            answers
        )


def dask_ml(train: Path, test: Path, longest_ngram: int) -> float:
    import dask.array
    import numpy as np
    from dask_ml.wrappers import Incremental
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.linear_model import SGDClassifier

    hashing = HashingVectorizer(n_features=2**18, ngram_range=(1, longest_ngram))
    (texts, labels), (test_texts, test_labels) = (zip(*read_csv(each), strict=True) for each in (train, test))
    rows = -(-len(texts) // 8)
    matrix = dask.array.from_array(hashing.transform(texts), (rows, -1), asarray=False)
    model = Incremental(SGDClassifier(alpha=1e-5, random_state=0), random_state=0)
    for _ in range(PASSES):
        model.partial_fit(matrix, dask.array.from_array(np.array(labels), rows), classes=np.unique(labels))
    return model.estimator_.score(hashing.transform(test_texts), test_labels)


def sentence_transformers(train: Path, test: Path, longest_ngram: int) -> float:
    from sentence_transformers import SentenceTransformer
    from sklearn.svm import LinearSVC

    encoder = SentenceTransformer(ENCODER, device="cpu")
    (texts, labels), (test_texts, test_labels) = (zip(*read_csv(each), strict=True) for each in (train, test))
    model = LinearSVC().fit(encoder.encode(list(texts)), labels)
    return model.score(encoder.encode(list(test_texts)), test_labels)


def set_fit(train: Path, test: Path, longest_ngram: int) -> float:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    ours, theirs = (
        Dataset.from_list([{"text": text, "label": label} for text, label in read_csv(each)])
        for each in (train, test)
    )
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        settings = TrainingArguments(
            scratch, max_steps=SETFIT_STEPS, num_iterations=5, save_strategy="no", report_to="none"
        )
        trainer = Trainer(SetFitModel.from_pretrained(ENCODER, device="cpu"), settings, ours)
        trainer.train()
        said = trainer.model.predict(list(theirs["text"]))
    return sum(map(operator.eq, map(str, said), theirs["label"])) / len(theirs)


PEERS = {
    "Vowpal Wabbit": vowpal_wabbit,
    "scikit-learn": scikit_learn,
    "fastText": fast_text,
    "dask-ml": dask_ml,
    "sentence-transformers": sentence_transformers,
    "SetFit": set_fit,
}

if __name__ == "__main__":
    peer, train, test, longest_ngram = sys.argv[1:]
    print(json.dumps({"test": {"accuracy": PEERS[peer](Path(train), Path(test), int(longest_ngram))}}))
