import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from chunkwise.pipeline.kinds.bags import KeyTable, bags_of, is_pair
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.sequences import FIRST_WORD, UNKNOWN, sequences_of
from chunkwise.pipeline.kinds.text import fold
from chunkwise.pipeline.kinds.tokens import character_grams, plain_form, tokenize, word_keys


def keys(text, *version):
    return tokenize(Inputs.of([text]), *version).keys.tolist()


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't, it’s BROKEN!!!", "do n't , it 's broken !"),
        ("we'll can't they've o'clock 'quoted'", "we 'll ca n't they 've o ' clock ' quoted '"),
        ("paid $1,000.50 for mp3s in 2024.", "paid $ 1,000.50 for mp3s in 2024 ."),
        ("well-known snake_case", "well - known snake _ case"),
        ("ÉCOLE e\u0301cole Привет ΟΔΟΣ", "école école привет οδος"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
        ("東京でｗｉｆｉ", "東 京 で wifi"),
        ("น้ำดี", "น้ํ า ดี"),
        ("great👍❤️ so\u00adft\u200bware", "great 👍 ❤ soft ware"),
        (" \t\0\n", ""),
    ],
)
def test_tokens(text, tokens):
    assert keys(text) == word_keys(tokens.split()).tolist()


@pytest.mark.parametrize(
    ("text", "usual"),
    [
        ("STRASSE GROẞ", "Straße groß"),
        ("İPTAL EDİLMEDİ IŞIK", "iptal edilmedi ışık"),
        ("ﾊﾟｽﾜｰﾄﾞ", "パスワード"),
        ("𝐟𝐫𝐞𝐞 oﬃce", "free office"),
        ("don´t Acme™", "don't acme tm"),
    ],
)
def test_other_forms_of_a_word_are_that_word_except_to_the_first_version(text, usual):
    assert keys(text) == keys(usual)
    assert keys(text, 1) != keys(usual, 1)


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("aIJS ßİıﬁｶﾞ™\u0307\u030c"), max_size=4))
def test_the_second_version_is_the_first_on_plain_forms(texts):
    rows = Inputs.of(texts)
    np.testing.assert_equal(tokenize(rows), tokenize(Inputs.of(map(plain_form, rows.strings())), 1))


def test_stretches_far_apart_in_a_text_are_folded_as_the_whole_would_be():
    between = " Plain" * 40
    texts = ["", f"ßI\u0307{between}I\u0307ﬁ{between}", "ｶﾞ", between, f"{between}™x{between}é"]
    rows = Inputs.of(texts)
    np.testing.assert_equal(tokenize(rows), tokenize(Inputs.of(map(plain_form, rows.strings())), 1))


def test_keys_are_frozen_because_stored_models_hold_them():
    assert bags_of(Inputs.of(["chunk wise"])).keys.tolist() == [
        1355446174357672480,
        6715981877625729125,
        18224104194349436372,
    ]


def test_bags_count_words_and_ordered_pairs_within_a_row():
    bags = bags_of(Inputs.of(["a b a b", "", "a"]))
    assert bags.offsets.tolist() == [0, 4, 4, 5]
    assert bags.counts.tolist() == [2, 2, 2, 1, 1]
    assert is_pair(bags.keys).tolist() == [False, True, False, True, False]


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text() | st.text("nt's'l1., \u0301\u200d"), max_size=4))
def test_a_rows_tokens_depend_only_on_its_folded_text(texts):
    assert tokenize(Inputs.of(texts)).keys.tolist() == [
        key for text in texts for key in keys(fold(text).decode())
    ]


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("abé1 ,-"), max_size=4), st.integers(2, 5))
def test_character_grams_are_the_runs_of_each_padded_word(texts, size):
    grams = character_grams(Inputs.of(texts), size)
    padded = [f" {word} " for text in texts for word in re.findall(r"\w+", text)]
    runs = [word[at : at + size] for word in padded for at in range(len(word) - size + 1)]
    assert len(grams.keys) == len(runs)
    assert (
        len(set(zip(grams.keys.tolist(), runs, strict=True)))
        == len(set(runs))
        == len(set(grams.keys.tolist()))
    )


@given(st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 600)), st.integers(1, 3))
@settings(derandomize=True, deadline=None)
def test_keys_are_found_exactly_however_they_are_spread(listed, times):
    keys = np.array(listed * times, np.uint64)
    assert KeyTable(keys).find(keys).tolist() == [listed.index(key) for key in listed] * times


def test_a_long_text_keeps_its_start_and_its_end():
    words = KeyTable(word_keys("abcdefgh"))
    block = sequences_of(Inputs.of(["a b c d e f g h", "", "h, g"]), words, 5)
    assert (block["tokens"] - FIRST_WORD).tolist() == [0, 1, 2, 6, 7, UNKNOWN - FIRST_WORD, 7, 6]


_CLITIC = r"'(?:[sdmt]|re|ve|ll)(?![a-z0-9\u20d0])"
_WORD = r"(?:(?!n't(?![a-z0-9\u20d0]))[a-z0-9\u20d0]|(?<=\d)[.,](?=\d))+"
_TOKENS = re.compile(rf"({_WORD})({_CLITIC})|({_WORD})?(n{_CLITIC})|({_WORD})|(语\u20d0*)|(\S)\7*")


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.lists(st.sampled_from([*"nt'sl1.,- 语\u20d0", "n't", "'re", "abcdefg"]), max_size=14).map("".join))
def test_tokens_are_those_of_a_plain_pattern(text):
    expected = [token for match in _TOKENS.findall(text) for token in match if token]
    assert keys(text) == word_keys(expected).tolist()
