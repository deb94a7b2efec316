"""One spelling for the characters that Unicode can write in several ways.

Stored models depend on these rules, so a change needs a new TOKENIZER_VERSION.
"""

import unicodedata

import numpy as np

from chunkwise.pipeline.inputs.packed import Inputs

# NFKC would glue the letters of these two signs to their word, and put a space in place of the accent that
# people type as an apostrophe.
_BEFORE = (("\u2122", " tm "), ("\u2120", " sm "), ("\u00b4", "'"))
# In Turkish, I is the capital of the i without a dot. The language is unknown, so all four count as one.
_AFTER = (("i\u0307", "i"), ("\u0131", "i"))


def plain_form(text: str) -> str:
    """Fold the case and the compatibility forms: `STRASSE` and `Straße` are one word, and so are ｶﾞ and ガ."""
    for old, new in _BEFORE:
        text = text.replace(old, new)
    text = unicodedata.normalize("NFKC", text).casefold()
    for old, new in _AFTER:
        text = text.replace(old, new)
    return unicodedata.normalize("NFC", text)


def plain_forms(texts: Inputs) -> Inputs:
    """Texts in ASCII are left alone, because the tokenizer lowers their case itself."""
    if texts.content.max(initial=0) < 0x80:
        return texts
    filled = np.flatnonzero(np.diff(texts.offsets))
    highest = np.maximum.reduceat(texts.content, texts.offsets[filled])
    rows: list[bytes | memoryview] = list(texts.views())
    for row in filled[highest >= 0x80].tolist():
        rows[row] = plain_form(str(rows[row], "utf-8")).encode()
    return Inputs.join(rows)
