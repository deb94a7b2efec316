"""Writing inputs to the work folder, in parts of bounded size."""

from chunkwise.pipeline.inputs.kind import InputKind
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.inputs.text import strip_mail
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.store.background import BackgroundCalls

PART_BYTES = 6_000_000  # a part ends with the batch that reaches this
PART_ROWS = 1 << 16


def part_url(folder: str, number: int, is_cleaned: bool = False) -> str:
    return f"{folder}/{'cleaned' if is_cleaned else 'part'}-{number}.safetensors"


def needs_cleaning(kind: InputKind, strips_mail: bool) -> bool:
    """Whether the texts that a model is to see differ from the inputs as they were read."""
    return kind.has_text and (strips_mail or not kind.is_plain_text)


class PartWriter:
    """Writes the inputs as they were read, which the champion may need, and any cleaned texts beside them."""

    def __init__(self, folder: str, kind: InputKind, strips_mail: bool, background: BackgroundCalls) -> None:
        self.part_rows: list[int] = []
        self._folder, self._kind, self._strips_mail, self._background = folder, kind, strips_mail, background
        self._waiting: list[Inputs] = []

    def add(self, inputs: Inputs) -> None:
        self._waiting.append(inputs)
        size, rows = sum(len(each.content) for each in self._waiting), sum(map(len, self._waiting))
        if size >= PART_BYTES or rows >= PART_ROWS:
            self.flush()

    def flush(self) -> None:
        if any(map(len, self._waiting)):
            self._background.run(self._write, self._waiting, len(self.part_rows))
            self.part_rows.append(sum(map(len, self._waiting)))
        self._waiting = []

    def _write(self, pieces: list[Inputs], number: int) -> None:
        part = Inputs.concatenate(pieces)
        save_arrays(part_url(self._folder, number), vars(part))
        if needs_cleaning(self._kind, self._strips_mail):
            texts = self._kind.texts(part)
            cleaned = Inputs.of(map(strip_mail, texts.strings())) if self._strips_mail else texts
            save_arrays(part_url(self._folder, number, True), vars(cleaned))
