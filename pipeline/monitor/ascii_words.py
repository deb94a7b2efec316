"""The words of a text in ASCII. A table finds them far sooner than a pattern for all scripts does."""

from string import ascii_letters, digits


def _table(kept: str) -> bytes:
    return bytes(ord(chr(byte).lower() if chr(byte) in kept else " ") for byte in range(256))


_LETTERS, _WORD_CHARACTERS = _table(ascii_letters), _table(f"{ascii_letters}{digits}_")


def letter_runs(text: str) -> set[str]:
    """Return the runs of letters, in lower case."""
    return set(text.encode().translate(_LETTERS).decode().split())


def words_without_digits(text: str) -> list[bytes]:
    """Return the runs of letters, digits and underscores that have no digit, in lower case."""
    words = set(text.encode().translate(_WORD_CHARACTERS).split())
    return [word for word in words if word.isalpha() or word.replace(b"_", b"a").isalpha()]
