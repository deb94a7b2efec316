"""The featurizer for a table's numbers and categories, and any text beside them. It runs on workers."""

from dataclasses import dataclass, replace

from chunkwise.pipeline.cluster.executor import Executor, reduce_tree, run_each
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import BlockRows
from chunkwise.pipeline.features.featurizer import BlockOrder, Featurizer, shared_out
from chunkwise.pipeline.features.field_scales import add_uses, count_uses, field_value, write_lexicon
from chunkwise.pipeline.features.field_spellings import distinct_spellings
from chunkwise.pipeline.features.unstored import BlockMaker
from chunkwise.pipeline.features.words import SparseFeatures, WordFeaturizer
from chunkwise.pipeline.kinds.field_features import FieldLexicon
from chunkwise.pipeline.kinds.table import TableInput
from chunkwise.pipeline.kinds.word_features import SparseRows
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

FIELD_ARRAYS = "fields.safetensors"
_PARTS_A_TASK, _BLOCKS_A_TASK = 32, 24  # Each task has to build a table of all the hash places.
_FAN_IN = 4


@dataclass(frozen=True)
class TableFeaturizer(Featurizer[SparseFeatures]):
    bits: int
    min_count: int
    numbers: str
    most_features: int
    words: WordFeaturizer | None  # for the text, if the table has one

    facts_type = SparseFeatures

    def write(self, order: BlockOrder, executor: Executor) -> SparseFeatures:
        rows, url = order.rows, f"{order.folder}/{FIELD_ARRAYS}"
        spellings = executor.submit("compare-spellings", distinct_spellings, rows)
        counted = [
            executor.submit("count-categories", count_uses, rows, own, self.bits, spellings)
            for own in shared_out(list(range(len(rows.part_rows))), _PARTS_A_TASK)
        ]
        sums = reduce_tree(executor, "sum-counts", add_uses, counted, _FAN_IN)
        settings = (self.bits, self.min_count, self.most_features, self.numbers)
        lexicon = executor.submit("make-lexicon", write_lexicon, rows, *settings, url, spellings, *sums)
        del counted, sums
        blocks = [
            (block, f"{order.scratch}/text-{at}", dealt)
            for at, (block, dealt) in enumerate(order.blocks.items())
        ]
        facts: SparseFeatures = executor.gather([lexicon])[0]
        if self.words:
            text_order = replace(order, blocks={text_url: dealt for _, text_url, dealt in blocks})
            text = self.words.write(text_order, executor)
            facts = SparseFeatures(
                summary=f"{text.summary} of the text, and {facts.summary}",
                columns=text.columns + facts.columns,
                features_a_row=text.features_a_row + facts.features_a_row,
                text_columns=text.columns,
                text_weakness=text.text_weakness,
                hash_bits=self.bits,
            )
        tasks = [(rows, own, url, self.bits, facts) for own in shared_out(blocks, _BLOCKS_A_TASK)]
        run_each(executor, "hash-rows", _write_blocks, tasks)
        return facts

    def block_maker(self, rows: Rows, folder: str) -> BlockMaker:
        arrays = {name: array.copy() for name, array in map_arrays(f"{folder}/{FIELD_ARRAYS}").items()}
        lexicon = FieldLexicon(arrays, TableInput.of(rows.columns), self.bits)
        return lambda inputs: lexicon.look_up(inputs)._asdict()


def _write_blocks(
    rows: Rows, blocks: list[tuple[str, str, BlockRows]], url: str, bits: int, facts: SparseFeatures
) -> None:
    lexicon, index = FieldLexicon(map_arrays(url), TableInput.of(rows.columns), bits), rows.index()
    for block_url, text_url, dealt in blocks:
        numbers = dealt.numbers()
        found = lexicon.look_up(rows.gather(numbers))
        if facts.text_columns:
            text = SparseRows(*map(map_arrays(text_url).__getitem__, SparseRows._fields))
            found = lexicon.beside(text, facts.text_columns, found, field_value(facts))
        save_arrays(block_url, found._asdict() | dealt.targets(index, numbers))
