"""Weka's ARFF, dense or sparse. SciPy's reader takes neither texts nor sparse rows."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.text_files import TextFile
from chunkwise.pipeline.kinds.batches import Batch, Record, in_batches

ARFF_START = re.compile(r"(\s*+%.*+)*+\s*@relation\s", re.IGNORECASE)
# A quoted value, a plain one, a mark, or a comment. Commas and spaces both separate values.
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,{}%'"][^\s,{}%]*|[{}'"]|%.*""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class _Attribute(NamedTuple):
    name: str
    omitted: str | None  # its value in a sparse row that leaves it out
    values: frozenset[str | None] = frozenset()  # those that a nominal one may have


def read_arff(member: Member, reading: Reading) -> Iterator[Batch]:
    file = TextFile(member, reading)
    reading.note(member.shown, format="ARFF")
    return in_batches(_records(file, member.shown), member.shown)


def _records(file: TextFile, shown: str) -> Iterator[Record]:
    attributes: list[_Attribute] = []
    has_begun = False
    for number, line in enumerate(file.lines(), 1):
        place = f"{shown}, line {number}"
        tokens = [token for token in _TOKEN.findall(line) if not token.startswith("%")]
        if not tokens:
            continue
        if {"'", '"'}.intersection(tokens):
            raise InputError(f"{place}: a quote is not closed. Is the file cut short?")
        if has_begun:
            cells = dict(zip(attributes, _cells(tokens, attributes, place), strict=True))
            for (name, _, values), cell in cells.items():
                if values and cell is not None and cell not in values:
                    raise InputError(
                        f"{place}: {name!r} does not declare {cell[:40]!r}. Is the file cut short?"
                    )
            yield number, {each.name: cell for each, cell in cells.items()}, len(line)
        elif tokens[0].lower() == "@data":
            has_begun = True
        elif tokens[0].lower() != "@relation":
            attributes.append(_attribute(tokens, attributes, place))


def _attribute(tokens: list[str], earlier: list[_Attribute], place: str) -> _Attribute:
    if tokens[0].lower() != "@attribute" or len(tokens) < 3:
        raise InputError(f"{place}: ARFF needs `@attribute NAME TYPE` here, or `@data` before the rows.")
    name, kind = _value(tokens[1]) or "?", tokens[2].lower()
    if kind == "relational" or any(each.name == name for each in earlier):
        raise InputError(f"{place}: {name!r} is relational or declared twice. Export a flat table.")
    if kind == "{":
        values = list(map(_value, tokens[3:-1]))
        return _Attribute(name, next(iter(values), None), frozenset(values))
    return _Attribute(name, "0" if kind in ("numeric", "real", "integer") else None)


def _cells(tokens: list[str], attributes: list[_Attribute], place: str) -> list[str | None]:
    if "{" in tokens[1:]:
        raise InputError(f"{place}: a weight in braces is not read. Make it an attribute.")
    if tokens[0] != "{":
        if len(tokens) != len(attributes):
            raise InputError(
                f"{place}: {len(tokens)} values, but there are {len(attributes)} attributes. Write ? for a "
                "missing value, and put quotes around one that has spaces."
            )
        return list(map(_value, tokens))
    cells, pairs = [each.omitted for each in attributes], tokens[1:-1]
    are_numbered = all(each.isdecimal() and float(each) < len(cells) for each in pairs[::2])
    if tokens[-1] != "}" or len(pairs) % 2 or not are_numbered:
        raise InputError(f"{place}: a sparse row needs pairs of an attribute's number and its value.")
    for position, token in zip(pairs[::2], pairs[1::2], strict=True):
        cells[int(position)] = _value(token)
    return cells


def _value(token: str) -> str | None:
    if token[0] in "'\"":
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
    return None if token == "?" else token
