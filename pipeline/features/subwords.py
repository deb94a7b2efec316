"""The featurizer for fine-tuning: each text as the token numbers of a pretrained encoder."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import BlockRows
from chunkwise.pipeline.features.encoders.preparing import TrainableEncoder
from chunkwise.pipeline.features.featurizer import BlockOrder, Features, Featurizer
from chunkwise.pipeline.kinds.encoder import TextReader
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.targets.label_arrays import pairs_of

SAMPLE = "sample.safetensors"  # a block with a few training rows of each label
_SAMPLE_ROWS_A_LABEL, _FEWEST_SAMPLE_ROWS = 10, 500


@dataclass(frozen=True)
class SubwordFeaturizer(Featurizer[Features]):
    """Row i of a block is `tokens[offsets[i]:offsets[i + 1]]`."""

    encoder: TrainableEncoder

    facts_type = Features

    def write(self, order: BlockOrder, executor: Executor) -> Features:
        tasks = [(order.rows, dealt, url) for url, dealt in order.blocks.items()]
        sample = executor.submit("tokenize", self._write_sample, *tasks[0][:2], f"{order.folder}/{SAMPLE}")
        cut = sum(run_each(executor, "tokenize", self._write_block, tasks))
        executor.gather([sample])
        share, length = cut / order.dealt_rows, self.encoder.settings.length
        return Features(
            summary=f"{share:.0%} of the texts are cut to {length:,} tokens", truncated_share=share
        )

    def _write_block(self, rows: Rows, dealt: BlockRows, url: str) -> int:
        return self._write_rows(rows, dealt.numbers(), dealt, url)

    def _write_sample(self, rows: Rows, any_block: BlockRows, url: str) -> None:
        self._write_rows(rows, _sample(rows), any_block, url)

    def _write_rows(self, rows: Rows, numbers: Array, dealt: BlockRows, url: str) -> int:
        settings = self.encoder.settings
        texts = TextReader(self.encoder.tokenizer(), settings).tokens(rows.gather(numbers, as_read=False))
        lengths = list(map(len, texts))
        block = {"tokens": np.fromiter(chain.from_iterable(texts), np.int32), "offsets": offsets_of(lengths)}
        save_arrays(url, block | dealt.targets(rows.index(), numbers))
        return lengths.count(settings.length)


def _sample(rows: Rows) -> Array:
    index = rows.index()
    training = np.flatnonzero(index["sides"] == TRAIN)
    rows_of_pairs, labels = pairs_of(index["labels"][training])
    order = np.lexsort((index["keys"][training[rows_of_pairs]], labels))
    training, labels = training[rows_of_pairs[order]], labels[order]
    most = max(_SAMPLE_ROWS_A_LABEL, _FEWEST_SAMPLE_ROWS // rows.learned_labels)
    return np.asarray(training[np.arange(len(labels)) - np.searchsorted(labels, labels) < most])
