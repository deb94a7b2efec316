"""The training rows that a version keeps for `predict --explain`. They stay out of the model's folder, so an
export holds no text."""

from pathlib import Path

import numpy as np

from chunkwise.pipeline.core.errors import cut_short
from chunkwise.pipeline.data.rows.split import REPLACED, TEST
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.explanations import StoredExamples
from chunkwise.pipeline.predict.scope import in_eight_bits
from chunkwise.pipeline.registry.reading import registry_to_load_from
from chunkwise.pipeline.registry.version_files import read_arrays, read_lineage, write_arrays
from chunkwise.pipeline.search.scoping import spread_sample
from chunkwise.pipeline.targets.label_arrays import JOINER, names_of

EXAMPLES, HAS_EXAMPLES = "examples.safetensors", "example_rows"  # the file, and the tag that promises it
MOST_ROWS = 10_000  # They take 5 MB with short texts and the default encoder.
_MOST_ROWS_TO_ENCODE = 2000  # A fine-tuned encoder has no cached vectors.
_CHARACTERS = 200


def write_examples(
    folder: Path, model: Classifier, rows: Rows, has_test_rows: bool, is_cached: bool
) -> dict[str, str]:
    """Return the tag that the version needs."""
    if not rows.kind.has_text:
        return {}
    index = rows.index()
    learned = np.flatnonzero(index["sides"] < (REPLACED if has_test_rows else TEST))
    numbers = np.sort(spread_sample(rows, learned, MOST_ROWS if is_cached else _MOST_ROWS_TO_ENCODE))
    texts = rows.gather(numbers, as_read=False)
    vectors = np.concatenate([model.vectors(part) for part in texts.in_parts(rows.kind.rows_at_once)])
    whole = (" ".join(text[: 10 * _CHARACTERS].split()) for text in texts.strings())
    shown = Inputs.of(cut_short(text, _CHARACTERS) for text in whole)
    arrays = {**vars(shown), "labels": index["labels"][numbers], "vectors": in_eight_bits(vectors)}
    write_arrays(folder / EXAMPLES, arrays)
    return {HAS_EXAMPLES: str(len(numbers))}


def read_examples(model: Classifier) -> StoredExamples | None:
    """The model must be a registered one."""
    registry = registry_to_load_from()
    version = registry.version_of(model)
    if HAS_EXAMPLES not in version.tags:
        return None
    arrays = read_arrays(registry.fetch(version, EXAMPLES))
    labels = map(JOINER.join, names_of(arrays["labels"], read_lineage(registry, version).row_labels))
    texts = Inputs(arrays["content"], arrays["offsets"]).strings()
    return StoredExamples(texts, list(labels), arrays["vectors"])
