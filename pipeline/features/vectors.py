"""The word vectors of a run: what `--vectors` means, and how much of the text they cover."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.core.errors import ChunkwiseError, is_transient, redact
from chunkwise.pipeline.data.fetch.names import NAMED_VECTOR_ROWS, NAMED_VECTORS
from chunkwise.pipeline.data.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.language import suits_english_vectors
from chunkwise.pipeline.features.glove import fit_glove
from chunkwise.pipeline.features.vector_files import parse_vectors
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.tokens import tokenize, word_keys
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.store.outputs import Store, output_key

log = logging.getLogger(__name__)

AUTO_VECTORS = "glove.6B.50d"
LEAST_AUTO_COVERAGE = 0.5
_COVERAGE_SAMPLE_BYTES = 2_000_000
_CORPUS_SAMPLE_BYTES = 8_000_000
_FILE = "vectors.safetensors"
# Every set of vectors has these, so counting them would overstate its coverage of another language.
_NOT_WORDS = [chr(code) for code in range(33, 127) if not chr(code).isalpha()]


@dataclass(frozen=True)
class VectorSource:
    """`--vectors`, after downloading."""

    choice: str  # corpus, none, a name, a path or a URL
    snapshot: Snapshot | None = None
    may_fall_back: bool = False


@dataclass(frozen=True)
class Vectors:
    choice: str
    content_key: str  # The weights depend on the content, and not on the path.
    url: str | None = None  # None also for `corpus`, until it is fitted
    coverage: float | None = None


class _Fitted(NamedTuple):
    words: int
    coverage: float


NO_VECTORS = Vectors("none", "none")


def download_vectors(choice: str, rows: Rows, store: Store, is_last_try: bool) -> VectorSource:
    may_fall_back = choice == "auto"
    if may_fall_back:
        choice = AUTO_VECTORS
    if choice in ("corpus", "none"):
        return VectorSource(choice)
    try:
        if may_fall_back and not suits_english_vectors(rows, store):
            log.info("The texts are not English, so %s is not fetched. --vectors corpus fits any.", choice)
            return VectorSource("none")
        return VectorSource(redact(choice), take_snapshot(choice, store), may_fall_back)
    except ChunkwiseError as error:
        if not may_fall_back or (is_transient(error) and not is_last_try):
            raise
        log.warning("Training without word vectors, because %s cannot be had: %s", choice, error)
        return VectorSource("none")


def choose_vectors(
    source: VectorSource, rows: Rows, member: str | None, executor: Executor, store: Store
) -> Vectors:
    snapshot = source.snapshot
    if snapshot is None:
        return Vectors(source.choice, source.choice)
    most_rows = None
    if source.choice in NAMED_VECTORS:
        member, most_rows = f"{source.choice}.txt", NAMED_VECTOR_ROWS

    def write(folder: str) -> str:
        task = (snapshot, member, most_rows, f"{folder}/{_FILE}")
        return run_each(executor, "parse-vectors", _parse_and_save, [task])[0]

    parsed = store.make("vectors", output_key(snapshot.sha256, member, most_rows), str, write)
    [coverage] = run_each(executor, "measure-coverage", _coverage, [(parsed.url(_FILE), rows)])
    log.info("%s covers %.1f%% of the tokens.", source.choice, 100 * coverage)
    if source.may_fall_back and coverage < LEAST_AUTO_COVERAGE:
        log.warning(
            "Training without word vectors, because %s covers only %.0f%% of the tokens. "
            "--vectors corpus fits them in any language.",
            source.choice,
            100 * coverage,
        )
        return NO_VECTORS
    return Vectors(source.choice, parsed.facts, parsed.url(_FILE), coverage)


def fitted_vectors(vectors: Vectors, rows: Rows, seed: int, executor: Executor, store: Store) -> Vectors:
    """Fit the vectors of the corpus on these rows. Any others are ready as they are."""
    if vectors.choice != "corpus" or vectors.url:
        return vectors

    def write(folder: str) -> _Fitted:
        return run_each(executor, "fit-glove", _fit_and_save, [(rows, seed, f"{folder}/{_FILE}")])[0]

    fitted = store.make("vectors", output_key("corpus", rows, seed), _Fitted, write)
    words, coverage = fitted.facts
    log.info(
        "Fitted GloVe vectors for %s words; they cover %.1f%% of the tokens.", f"{words:,}", 100 * coverage
    )
    return Vectors("corpus", fitted.key, fitted.url(_FILE), coverage)


def _parse_and_save(snapshot: Snapshot, member: str | None, most_rows: int | None, url: str) -> str:
    parsed = parse_vectors(snapshot.local().path, snapshot.name, member)
    arrays = {name: each[:most_rows] for name, each in parsed.items()}
    save_arrays(url, arrays)
    return arrays_sha256(arrays)


def _fit_and_save(rows: Rows, seed: int, url: str) -> _Fitted:
    arrays = fit_glove(tokenize(rows.sample(_CORPUS_SAMPLE_BYTES)), seed)
    save_arrays(url, arrays)
    return _Fitted(len(arrays["keys"]), _coverage(url, rows))


def _coverage(url: str, rows: Rows) -> float:
    tokens = tokenize(rows.sample(_COVERAGE_SAMPLE_BYTES)).keys
    words = tokens[KeyTable(word_keys(_NOT_WORDS)).find(tokens) < 0]
    return float(np.sum(KeyTable(map_arrays(url)["keys"]).find(words) >= 0) / max(len(words), 1))
