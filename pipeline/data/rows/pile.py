"""The pile: a bounded sample of the texts that have no label. Their order plays no part in it."""

from collections.abc import Iterable

from chunkwise.pipeline.data.rows.split import mix
from chunkwise.pipeline.kinds.text import fold, keys_of

# Each row is compared with every other. The tokens take the default encoder about two minutes.
MOST_ROWS, _MOST_TOKENS = 20_000, 1_500_000
_CHARACTERS_A_TOKEN, _TOKENS_A_ROW = 4, 256
_MOST_CHARACTERS = 10_000


class Pile:
    def __init__(self) -> None:
        self._texts: dict[int, str] = {}  # by a rank that comes from the text's key
        self._limit = 2**64  # The rows from this rank on have not fitted.

    def add(self, texts: list[str]) -> None:
        ranks = mix(keys_of(map(fold, texts)), 3).tolist()
        self._add(zip(ranks, texts, strict=True))

    def absorb(self, other: "Pile") -> None:
        self._limit = min(self._limit, other._limit)
        self._add(other._texts.items())

    def texts(self) -> list[str]:
        self._trim()
        return list(self._texts.values())

    def _add(self, ranked: Iterable[tuple[int, str]]) -> None:
        for rank, text in ranked:
            if rank < self._limit:
                start = text[:_MOST_CHARACTERS]
                self._texts[rank] = min(self._texts.get(rank, start), start)
        if len(self._texts) > 2 * MOST_ROWS:
            self._trim()

    def _trim(self) -> None:
        ranked, self._texts, tokens = sorted(self._texts.items()), {}, 0
        for rank, text in ranked:
            tokens += min(len(text) // _CHARACTERS_A_TOKEN, _TOKENS_A_ROW)
            if rank >= self._limit or len(self._texts) == MOST_ROWS or tokens > _MOST_TOKENS:
                self._limit = min(self._limit, rank)
                return
            self._texts[rank] = text
