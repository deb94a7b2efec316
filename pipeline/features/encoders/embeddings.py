"""The vectors of a run's rows. Workers encode only the inputs that no earlier run has encoded.

Each run writes a folder in `embeddings/`, with a file of `keys` and `vectors` for each part of its rows. The
folder's name starts with a mark of the encoder, and later runs copy from every folder with that mark. So a
killed run loses little, and the vectors of rows that have left the data are pruned with their runs.
"""

import functools
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, Handle, run_each
from chunkwise.pipeline.core.arrays import Array, arrays_sha256, offsets_of, row_slices
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.data.rows.parts import rows_by_part
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.preparing import EncoderFile
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.batches import IMAGE
from chunkwise.pipeline.kinds.encoder import Encoder, open_encoder
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import keys_of
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.store.outputs import Store, digest_of

log = logging.getLogger(__name__)

_KIND = "embeddings"
_BYTES_A_TOKEN, _TOKENS_AN_IMAGE = 4, 100
_TOKENS_A_TASK, _FEWEST_TASKS = 16_000, 2
_LOG_SECONDS = 30


@dataclass(frozen=True)
class Embeddings:
    """One encoder's vectors for all rows of a run, or for some. Those are numbered from 0, as one part."""

    encoder: EncoderFile
    folder: str
    part_rows: tuple[int, ...]

    @property
    def content_key(self) -> str:
        return self.encoder.content_key

    @property
    def dimensions(self) -> int:
        return int(self.part(0)["vectors"].shape[1])

    def part(self, number: int) -> dict[str, Array]:
        return map_arrays(_part_url(self.folder, number))

    def of(self, rows: Array) -> Array:
        sizes = {_part_url(self.folder, number): size for number, size in enumerate(self.part_rows)}
        return _collected(sizes, rows)


class CachedEmbedder:
    """Answers from a run's embeddings where it can, so that the test rows are not encoded twice."""

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        parts = range(len(embeddings.part_rows))
        self._keys = KeyTable(np.concatenate([embeddings.part(number)["keys"] for number in parts]))

    def embed(self, inputs: Inputs, threads: int = 1) -> Array:
        embeddings = self._embeddings
        rows = self._keys.find(keys_of(inputs.views()))
        vectors = embeddings.of(rows.clip(0))
        if len(new := np.flatnonzero(rows < 0)):
            vectors[new] = _opened(embeddings.encoder).embed(inputs.take(new), threads)
        return vectors


def estimated_tokens(rows: Rows, length: int) -> Array:
    """Return about how many tokens an encoder reads of each row."""
    lengths = rows.index()["lengths"]
    if rows.kind.encoder_input == IMAGE:
        return np.full(len(lengths), _TOKENS_AN_IMAGE)
    return np.asarray(np.minimum(lengths.astype(np.int64) // _BYTES_A_TOKEN + 2, length))


def embed_rows(
    encoder: EncoderFile, rows: Rows, executor: Executor, store: Store, only: Array | None = None
) -> Embeddings:
    """`only` has the numbers of some rows. Those of all rows, and their keys, stay on the workers."""
    part_rows = rows.part_rows if only is None else [len(only)]
    by_part = [executor.submit("key-rows", _part_keys, rows, part) for part in range(len(rows.part_rows))]
    keys = executor.submit("join-keys", np.concatenate, by_part)
    [keys_digest] = run_each(executor, "digest-keys", arrays_sha256, [({"keys": keys},)])
    only_digest = None if only is None else arrays_sha256({"numbers": only})
    # Another release of a library may round differently, and old vectors would then change the weights.
    mark = digest_of(encoder.content_key, *map(metadata.version, ("onnxruntime", "tokenizers")))[:16]
    key = digest_of(mark, rows.part_rows, keys_digest, only_digest)
    if not (output := store.find(_KIND, key, object)):
        folder = store.folder(_KIND, mark + uuid.uuid4().hex[:16])
        plan = executor.submit("plan-encoding", _plan, encoder, rows, keys, only, store.root, mark, folder)
        pieces = _encode_new(encoder, rows, plan, executor)
        parts = enumerate(row_slices(offsets_of(part_rows)))
        tasks = [(plan, own, _part_url(folder, number)) for number, own in parts]
        run_each(executor, "store-embeddings", _write_part, tasks)
        for url in pieces:
            cached.remove(url)
        output = store.publish(_KIND, key, folder, None)
    return Embeddings(encoder, output.folder, tuple(part_rows))


class _Plan(NamedTuple):
    """What is to be encoded, and where each row's vector will then be."""

    pieces: dict[str, Array]  # the row numbers for each new file
    distinct: int  # how many inputs the rows have
    keys: Array  # of each row
    sizes: dict[str, int]  # how many vectors the earlier files and the new ones have, by their URLs
    positions: Array  # of each row's vector, with those files end to end

    def summary(self) -> tuple[list[str], int, int]:
        """Return the new files, and how many inputs are new and how many are cached."""
        new = sum(map(len, self.pieces.values()))
        return list(self.pieces), new, self.distinct - new


def _part_keys(rows: Rows, part: int) -> Array:
    return keys_of(rows.part(part)[0].views())


def _part_url(folder: str, number: int) -> str:
    return f"{folder}/part-{number}.safetensors"


def _earlier_keys(work_folder: str, mark: str) -> Iterator[tuple[str, Array]]:
    root = f"{work_folder}/{_KIND}"
    for folder in (name for name, size in files.listing(root).items() if name.startswith(mark) and not size):
        for name in files.listing(f"{root}/{folder}"):
            with suppress(cached.DamagedError, FileNotFoundError):  # It was just pruned, or it is damaged.
                yield (url := f"{root}/{folder}/{name}"), map_arrays(url)["keys"].copy()


def _plan(
    encoder: EncoderFile,
    rows: Rows,
    keys: Array,
    only: Array | None,
    work_folder: str,
    mark: str,
    folder: str,
) -> _Plan:
    known = dict(_earlier_keys(work_folder, mark))
    wanted = np.arange(len(keys)) if only is None else only
    distinct, first = np.unique(keys[wanted], return_index=True)
    new = wanted[first[KeyTable(np.concatenate([keys[:0], *known.values()])).find(distinct) < 0]]
    pieces = {f"{folder}/new-{at}.safetensors": each for at, each in enumerate(_shares(encoder, rows, new))}
    known |= {url: keys[each] for url, each in pieces.items()}
    positions = KeyTable(np.concatenate(list(known.values()))).find(keys[wanted])
    return _Plan(
        pieces, len(distinct), keys[wanted], {url: len(own) for url, own in known.items()}, positions
    )


def _shares(encoder: EncoderFile, rows: Rows, new: Array) -> list[Array]:
    if not len(new):
        return []
    # A task takes rows of one part and of like length, so that its batches are full.
    tokens = estimated_tokens(rows, encoder.length)
    new = new[np.lexsort((tokens[new], np.searchsorted(offsets_of(rows.part_rows), new, side="right")))]
    done = np.cumsum(tokens[new])
    tasks = max(int(done[-1]) // _TOKENS_A_TASK, _FEWEST_TASKS)
    shares = np.split(new, np.searchsorted(done, np.arange(1, tasks) * done[-1] / tasks))
    return [np.sort(each) for each in shares if len(each)]


def _encode_new(encoder: EncoderFile, rows: Rows, plan: Handle, executor: Executor) -> list[str]:
    """Return the URLs of the new files."""
    [(urls, new, known)] = run_each(executor, "count-new-rows", _Plan.summary, [(plan,)])
    log.info("Encoding %s rows with %s; %s are cached.", f"{new:,}", encoder.name, f"{known:,}")
    if not new:
        return []
    handles = [executor.submit("encode", _encode, encoder, rows, plan, url) for url in urls]
    began = logged = time.monotonic()
    with progress_bar("Encoding", len(handles)) as update:
        for number, handle in enumerate(handles, 1):
            executor.gather([handle])
            update(number, f"{number / len(handles):.0%} of {new:,} rows")
            if (now := time.monotonic()) > logged + _LOG_SECONDS and number < len(handles):
                logged, left = now, (now - began) * (len(handles) / number - 1)
                log.info("Encoded %.0f%%; about %.0f s are left.", 100 * number / len(handles), left)
    return urls


@functools.lru_cache(maxsize=1)  # A worker opens the encoder once for all its tasks.
def _opened(encoder: EncoderFile) -> Encoder:
    return open_encoder(cached.local_path(encoder.url), encoder.content_key)


def close_encoder() -> None:
    """Free the memory of the encoder that this process used last."""
    _opened.cache_clear()


def _encode(encoder: EncoderFile, rows: Rows, plan: _Plan, url: str) -> None:
    inputs = rows.gather(plan.pieces[url], as_read=False)
    vectors = _opened(encoder).embed(inputs)
    if not np.isfinite(vectors).all():
        raise InputError(f"The encoder {encoder.name} gives numbers that are not finite. Choose another.")
    save_arrays(url, {"keys": keys_of(inputs.views()), "vectors": vectors})


def _write_part(plan: _Plan, own: slice, url: str) -> None:
    save_arrays(url, {"keys": plan.keys[own], "vectors": _collected(plan.sizes, plan.positions[own])})


def _collected(sizes: dict[str, int], positions: Array) -> Array:
    """Return the vectors at these positions, where files of these URLs and sizes lie end to end."""
    urls, order = list(sizes), np.argsort(positions)
    by_file = rows_by_part(list(sizes.values()), positions[order])
    found = [map_arrays(urls[number])["vectors"][own] for number, own in by_file]
    return np.asarray(np.concatenate(found)[np.argsort(order)])
