"""Files for fine-tuning a chat model. The user's last message is the text, and the answer is its label."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.export import LABEL, Export, LabelCell, with_label
from chunkwise.pipeline.kinds.batches import TEXT, Batch, cell_text, first_match
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES, TEXT_NAMES, field_columns

_COLUMNS = ("messages", "conversations")  # The second is ShareGPT's, as are `from`, `value` and their roles.
_USER, _ASSISTANT = ("user", "human"), ("assistant", "gpt", "model")


class Chats(Export):
    tool = "chat messages"

    @classmethod
    def matches(cls, first: Batch, is_json: bool, reading: Reading) -> bool:
        name = first_match(first.names, _COLUMNS)
        if not name or first_match(first.names, [*TEXT_NAMES, *LABEL_NAMES]):
            return False
        names_own_columns = any(each not in (TEXT, LABEL) for each in reading.expected_names())
        return not names_own_columns and any(_exchange(cell)[0] for cell in first.columns[name])

    def survey(self, batches: Iterable[Batch]) -> None:
        """In a help desk's chats, the answers are no labels, and another column has those."""
        if not self.reading.needs_labels or self.reading.label_name():
            return
        for batch in itertools.islice(batches, 1):
            for name in field_columns(batch, _COLUMNS):
                if 1 < len(set(batch.strings(name))) <= len(batch) / 2:
                    raise InputError(
                        f"{batch.file} has chats, and also the column {name!r}. If the assistant's answers "
                        "are the labels, pass --label-column label. Otherwise name the label's column, and "
                        "a message, as in --text-column messages.0.content."
                    )

    def labelled(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            name = batch.column(first_match(batch.names, _COLUMNS) or _COLUMNS[0])
            exchanges = list(map(_exchange, batch.columns[name]))
            batch = replace(batch, columns=batch.columns | {TEXT: [text for text, _ in exchanges]})
            yield with_label(batch, LABEL, [answer for _, answer in exchanges], [name])


def _exchange(messages: Any) -> tuple[str, LabelCell]:
    """Earlier exchanges are worked examples or context, which the last answer is not about."""
    asked: list[str] = []
    answer = None
    for message in messages if isinstance(messages, list) else []:
        if not isinstance(message, dict):
            continue
        role = cell_text(message.get("role") or message.get("from")).lower()
        content = _words(message.get("content", message.get("value")))
        if role in _USER:
            if answer is not None:
                asked, answer = [], None
            asked.append(content)
        elif role in _ASSISTANT:
            answer = content.strip()
    return "\n\n".join(asked), answer


def _words(content: Any) -> str:
    """A message may be a list of parts, of which some are texts."""
    if isinstance(content, list):
        return "\n".join(cell_text(part[TEXT]) for part in content if isinstance(part, dict) and TEXT in part)
    return cell_text(content)
