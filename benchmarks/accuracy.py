"""Accuracy where scale or the kind of data could cost some: tables, LIBSVM, repeated passages, a delay, and
a threshold for rows that come later. It runs the steps in this process, which gives any cluster's weights."""

import argparse
import logging
import os
import statistics
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import data
import numpy as np
import pandas as pd
import table_data
from click_data import write_log
from measuring import print_row
from parts import run_parts
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, StandardScaler

from chunkwise.pipeline import steps
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store

TEST_ROWS = 8000  # of a synthetic table


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        logging.disable()
        os.environ["CHUNKWISE_HOME"] = str(folder / "home")
        self.folder, self.data, self.seeds = folder, options.data, range(options.seeds)
        self.vectors, self._store = str(options.data / data.VECTORS), Store()

    def validate(self, source: Path, test: Path | None, **settings: Any) -> Assessment:
        given = Settings(
            str(source), test=test and str(test), **{"effort": "fast", "vectors": self.vectors} | settings
        )
        run = Run(given, self._store, InProcess())
        return steps.validate(run, steps.train(run, steps.tokenize(run, steps.download(run))))

    def csv_files(self, *frames: pd.DataFrame) -> list[Path]:
        paths = [Path(tempfile.mkdtemp(dir=self.folder), "rows.csv") for _ in frames]
        for frame, path in zip(frames, paths, strict=True):
            frame.to_csv(path, index=False)
        return paths

    def text_files(self, *sides: Any) -> list[Path]:
        return self.csv_files(*(pd.DataFrame(rows, columns=["text", "label"]) for rows in sides))


def percent(shares: Any) -> str:
    return f"{100 * statistics.mean(shares):.1f}"


def tables(bench: Bench) -> None:
    columns = {"all_columns": True, "model": "linear"}
    features = make_column_transformer(
        (TfidfVectorizer(sublinear_tf=True), "text"),
        (OneHotEncoder(handle_unknown="ignore"), list(table_data.CATEGORIES)),
        (StandardScaler(), table_data.NUMBERS),
    )
    peer = make_pipeline(features, LogisticRegression(max_iter=500))
    print_row("A table with a text", "chunkwise", "scikit-learn", is_header=True)
    for title, design in table_data.DESIGNS.items():
        ours, theirs = [], []
        for seed in bench.seeds:
            rows = table_data.table_of(design, design.rows + TEST_ROWS, seed)
            train, test = rows[: design.rows], rows[design.rows :]
            ours.append(
                bench.validate(*bench.csv_files(train, test), vectors="none", **columns).test.accuracy
            )
            theirs.append(peer.fit(train, train.label).score(test, test.label))
        print_row(title, percent(ours), percent(theirs))


def _matrices(bench: Bench) -> Iterator[tuple[str, Any, Any, Callable[[], Any]]]:
    """Each comes with the scaler that suits it."""
    cancer, is_benign = datasets.load_breast_cancer(return_X_y=True)
    yield "Breast cancer", cancer, is_benign, StandardScaler
    yield "The same, between -1 and 1", MinMaxScaler((-1, 1)).fit_transform(cancer), is_benign, StandardScaler
    yield "Wine", *datasets.load_wine(return_X_y=True), StandardScaler
    yield "Iris", *datasets.load_iris(return_X_y=True), StandardScaler
    yield "Digits", *datasets.load_digits(return_X_y=True), StandardScaler
    texts, labels = zip(*data.real_rows(bench.data, "IMDB")[0][::8], strict=True)
    for title, vectorizer in (("word counts", CountVectorizer), ("TF-IDF", TfidfVectorizer)):
        matrix = vectorizer(min_df=3).fit_transform(texts)
        yield (
            f"An eighth of IMDB, as {title}",
            matrix,
            np.unique(labels, return_inverse=True)[1],
            MaxAbsScaler,
        )


def libsvm(bench: Bench) -> None:
    print_row("LIBSVM", "chunkwise", "scikit-learn", is_header=True)
    for title, matrix, labels, scaler in _matrices(bench):
        splits = len(bench.seeds) * (10 if len(labels) < 1000 else 2)
        ours, theirs = [], []
        for train, test in ShuffleSplit(splits, test_size=0.25, random_state=1).split(labels):
            paths = [Path(tempfile.mkdtemp(dir=bench.folder), "rows.libsvm") for _ in range(2)]
            for rows, path in zip((train, test), paths, strict=True):
                datasets.dump_svmlight_file(matrix[rows], labels[rows], str(path))
            ours.append(bench.validate(*paths, vectors="none").test.accuracy)
            peer = make_pipeline(scaler(), LogisticRegression(max_iter=500)).fit(matrix[train], labels[train])
            theirs.append(peer.score(matrix[test], labels[test]))
        print_row(title, percent(ours), percent(theirs))


def repeats(bench: Bench) -> None:
    reviews, test = data.real_rows(bench.data, "IMDB")
    files = bench.text_files(data.recombined_reviews(reviews, 250_000), test)
    print(f"IMDB x 10: {percent(bench.validate(*files, seed=seed).test.accuracy for seed in bench.seeds)}")


def delays(bench: Bench) -> None:
    sources = {title: bench.text_files(*data.real_rows(bench.data, title)) for title in data.SETS}
    for rows in (40_000, 1_000_000):
        write_log(log := bench.folder / f"clicks-{rows}.txt", rows)
        sources[f"{rows:,} clicks"] = [log, None]
    print_row("Log loss on 4 chunks", "No delay", "`--max-delay 8`", "Change", is_header=True)
    for title, files in sources.items():
        prompt, late = (
            statistics.mean(
                bench.validate(*files, chunks=4, seed=seed, max_delay=delay).test.log_loss
                for seed in bench.seeds
            )
            for delay in (0, 8)
        )
        print_row(title, f"{prompt:.4f}", f"{late:.4f}", f"{late / prompt - 1:+.2%}")


def _dated_posts(bench: Bench) -> list[pd.DataFrame]:
    """The posts have no dates, but many cite a message whose id has one, and posts with near numbers are
    mostly of the same days. So a post's time is the median of the dates that its neighbours cite."""
    with tarfile.open(bench.data / data.SETS["20 Newsgroups"][0]) as archive:
        posts = pd.DataFrame(
            [
                (*member.name.split("/"), archive.extractfile(member).read().decode("latin-1"))
                for member in archive
                if member.isfile()
            ],
            columns=["side", "label", "number", "text"],
        )
    posts = posts.astype({"number": int}).sort_values("number")
    cited = pd.to_datetime(
        posts.text.str.extract(r"<(1993[A-Z][a-z]{2}\d\d?)\.")[0], format="%Y%b%d", errors="coerce"
    )
    seconds = (cited - pd.Timestamp(0)).dt.total_seconds()
    near = seconds.groupby([posts.side, posts.label]).transform(
        lambda own: own.rolling(31, 1, center=True).median().interpolate(limit_direction="both")
    )
    posts["time"], is_test = (
        near.fillna(near.groupby(posts.side).transform("median")).astype(int),
        posts.side.str.endswith("test"),
    )
    return [posts.loc[own, ["text", "label", "time"]] for own in (~is_test, is_test)]


def _drifting_rows(seed: int) -> list[pd.DataFrame]:
    """As time goes by, more of a row's words are of no label."""
    random, rows = np.random.default_rng(seed), 30_000
    labels, times = random.integers(5, size=rows), np.arange(rows)
    is_telling = random.random((rows, 12)) < np.linspace(0.45, 0.25, rows)[:, None]
    words = 5 * random.integers(200, size=(rows, 12)) + np.where(
        is_telling, labels[:, None], random.integers(5, size=(rows, 12))
    )
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    frame = pd.DataFrame({"text": texts, "label": labels, "time": 10**9 + times})
    return [frame[: rows * 9 // 10], frame[rows * 9 // 10 :]]


def thresholds(bench: Bench) -> None:
    posts = _dated_posts(bench)
    print_row("`--target-precision 0.95`", "Precision", "Sure rows", is_header=True)
    for title, rows_of, vectors in (
        ("20 Newsgroups", lambda seed: posts, bench.vectors),
        ("Synthetic drift", _drifting_rows, "none"),
    ):
        for time_column in (None, "time"):
            settings = {"target_precision": 0.95, "time_column": time_column, "vectors": vectors}
            routed = [
                bench.validate(*bench.csv_files(*rows_of(seed)), seed=seed, **settings).routing
                for seed in bench.seeds
            ]
            own = f"{title}, with `--time-column`" if time_column else title
            print_row(own, percent(each.precision for each in routed), percent(each.share for each in routed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    run_parts(parser, Bench, [tables, libsvm, repeats, delays, thresholds])


if __name__ == "__main__":
    main()
