"""A trained model, as its users hold it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.models.protocol import Predictor, log_softmax
from chunkwise.pipeline.sources.mail import strip_mail
from chunkwise.pipeline.sources.texts import Texts

_BATCH_ROWS = 2048


class Classifier:
    """Nothing in it changes after loading, so any number of threads may call it."""

    def __init__(
        self,
        predictor: Predictor,
        labels: Sequence[str],
        temperature: float,
        columns: dict[str, str],
        name: str | None = None,
        version: int | None = None,
        routing: dict[str, float] | None = None,
        strips_mail: bool = False,
    ) -> None:
        self.labels = list(labels)
        self.name, self.version = name, version
        self.columns = columns  # the names that its text and label had in training
        self.threshold = routing["threshold"] if routing else None  # an answer below it is unsure
        self.target_precision = routing["target_precision"] if routing else None
        self._predictor, self._temperature, self._strips_mail = predictor, temperature, strips_mail

    def __repr__(self) -> str:
        return f"<chunkwise model {self.name}/{self.version}, {len(self.labels)} labels>"

    def predict(self, texts: Iterable[str]) -> list[str]:
        """The likeliest label of each text."""
        return [self.labels[best] for batch in self._batches(texts) for best in batch.argmax(axis=1).tolist()]

    def predict_proba(self, texts: Iterable[str]) -> Array:
        """Probabilities of shape (texts, labels), in the order of `labels`."""
        return np.concatenate([np.empty((0, len(self.labels))), *map(np.exp, self._batches(texts))])

    def log_probabilities(self, texts: Texts) -> Array:
        if self._strips_mail:
            texts = Texts.of(map(strip_mail, texts.strings()))
        return log_softmax(self._predictor.logits(texts).astype(np.float64) / self._temperature)

    def _batches(self, texts: Iterable[str]) -> Iterator[Array]:
        # Iterating over either of these would answer for each letter, or for each column's name.
        if isinstance(texts, str | bytes):
            raise InputError("Give a list of texts, not one text: predict([text]).")
        if hasattr(texts, "columns"):
            raise InputError("Give the table's column of texts, not the whole table.")
        batch: list[str] = []
        for text in texts:
            batch.append(text if isinstance(text, str) else _missing_text(text))
            if len(batch) == _BATCH_ROWS:
                yield self.log_probabilities(Texts.of(batch))
                batch = []
        if batch:
            yield self.log_probabilities(Texts.of(batch))


def _missing_text(value: object) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)) or type(value).__name__ == "NAType":
        return ""
    raise InputError(f"A text must be a string, not {type(value).__name__}: {value!r:.60}")
