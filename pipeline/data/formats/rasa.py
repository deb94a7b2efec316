"""Rasa's training data, in which each intent lists its examples."""

import re
from collections.abc import Iterator
from typing import Any

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.text_files import whole_text
from chunkwise.pipeline.kinds.batches import Batch, Record, in_batches

# Stories and rules have no examples, but they lie in the same folder.
RASA_KEY = re.compile(r"^(nlu|stories|rules|responses):\s*(#.*)?$", re.MULTILINE)
# [Paris](city), [Paris]{"entity": "city"}, or a list of the latter.
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\s*\{[^\[\]]+\}\s*\])")


def read_rasa(member: Member, reading: Reading) -> Iterator[Batch]:
    import yaml  # A light install lacks it.

    text, encoding = whole_text(member, reading.form.encoding)
    reading.note(member.shown, format="Rasa", encoding=encoding)
    if len(re.findall(r"^nlu:", text, re.MULTILINE)) > 1:  # YAML would keep only the last.
        raise InputError(
            f"{member.shown} has the key `nlu` twice. Keep the first, or give a folder of files."
        )
    try:
        whole = yaml.load(text, yaml.BaseLoader)  # This keeps an intent such as `no` a string.
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{member.shown}, line {mark.line + 1}" if mark else member.shown
        raise InputError(f"{place}: not valid YAML. Check its indents and quotes.") from None
    items = (whole.get("nlu") or []) if isinstance(whole, dict) else None
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise InputError(f"{member.shown}: `nlu` must be a list of intents, each with its examples.")
    return in_batches(_records(items, member), member.shown)


def _records(items: list[dict[str, Any]], member: Member) -> Iterator[Record]:
    for item in items:
        if not isinstance(intent := item.get("intent"), str):  # a synonym, a pattern or a lookup table
            continue
        for number, example in enumerate(_examples(item.get("examples", "")), 1):
            place = f"{member.shown}, intent {intent!r}, example {number}"
            if example is None:
                raise InputError(f"{place}: start each example with a dash, below `examples: |`.")
            member.expansion.add(len(example))  # An alias repeats examples without taking room.
            yield place, {"text": _ENTITY.sub(r"\1", example).strip(), "label": intent}, len(example)


def _examples(listed: Any) -> Iterator[str | None]:
    """Yield None for one that is written wrongly."""
    if isinstance(listed, str):
        for line in filter(None, map(str.strip, listed.split("\n"))):
            if not line.startswith("#"):
                yield line[1:] if line.startswith("-") else None
        return
    for each in listed if isinstance(listed, list) else [None]:
        text = each.get("text") if isinstance(each, dict) else each
        yield text if isinstance(text, str) else None
