"""Whether the English encoder and the English word vectors suit a run's texts."""

import json
import re

from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.catalog import ENGLISH
from chunkwise.pipeline.features.encoders.repository import TOKENIZER, Repository
from chunkwise.pipeline.store import cached
from chunkwise.pipeline.store.outputs import Store, digest_of

MOST_FOREIGN_SHARE = 0.1
_SAMPLE_BYTES = 200_000
_WORDS = "words.txt"
# Short Latin words say little, because the vocabulary has nearly all of them. Other scripts count as unknown.
_WORD = re.compile(r"[^\W\d_]{4,}|[^\W\d_\x00-\u024f]{2,}")
_FEWEST_WORDS = 2
# These make up a quarter of English prose. Other languages have a few of them, but rarely.
_COMMONEST = re.compile("the|and|of|to|is|it|for|with|this|that|you|my|have|not|are|what|how|can|from|be")
_LEAST_COMMONEST_SHARE = 0.06


def is_english(rows: Rows, store: Store) -> bool:
    def write(folder: str) -> None:
        vocabulary = json.loads(Repository(ENGLISH.name).required(TOKENIZER).read_bytes())["model"]["vocab"]
        cached.write_bytes(f"{folder}/{_WORDS}", " ".join(filter(str.isascii, vocabulary)).encode())

    output = store.make("encoders", digest_of(_WORDS, ENGLISH.commit), object, write)
    known = set(cached.read_bytes(output.url(_WORDS)).decode().split())
    return foreign_share(rows.sample(_SAMPLE_BYTES).strings(), known) <= MOST_FOREIGN_SHARE


def suits_english_vectors(rows: Rows, store: Store) -> bool:
    """Prose shows without any download that it is English. Keywords need the encoder's vocabulary."""
    words = re.findall(r"\w+", " ".join(rows.sample(_SAMPLE_BYTES).strings()).lower())
    commonest = sum(bool(_COMMONEST.fullmatch(word)) for word in words)
    return commonest > _LEAST_COMMONEST_SHARE * len(words) or is_english(rows, store)


def foreign_share(texts: list[str], known: set[str]) -> float:
    """Return the share of the texts in which most words are unknown. A lone Latin word may be a name."""
    votes = []
    for text in texts:
        words = _WORD.findall(text.lower())
        if len(words) >= _FEWEST_WORDS or not all(map(str.isascii, words)):
            votes.append(2 * sum(word in known for word in words) < len(words))
    return sum(votes) / max(len(votes), 1)
