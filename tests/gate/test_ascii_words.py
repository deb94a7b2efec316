"""The tables for ASCII find the same words as the patterns for all scripts."""

from hypothesis import given
from hypothesis import strategies as st

from chunkwise.pipeline.gate import copies
from chunkwise.pipeline.monitor import profiles
from chunkwise.pipeline.monitor.ascii_words import letter_runs, words_without_digits


@given(st.text("abZ_19 .-'\n\x1c\x7f"))
def test_both_ways_agree(text):
    assert letter_runs(text) == set(profiles._WORD.findall(text.lower()))
    assert set(map(bytes.decode, words_without_digits(text))) == set(copies._WORD.findall(text.lower()))
