"""Two text columns, whose label is about their relation."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.data import tickets, write_csv
from support.runs import DEFAULTS, train, weights_of

from chunkwise.pipeline import load_model
from chunkwise.pipeline.features.encoders import catalog
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.pairs import halves_of
from chunkwise.pipeline.kinds.text import as_pair, fold
from chunkwise.pipeline.search import planner

# No two words of a line share a stem, so only an encoder can tell that they belong together.
ALIKE = [
    "car automobile vehicle sedan",
    "doctor physician surgeon medic",
    "dog puppy hound canine",
    "money cash dollars currency",
    "rain drizzle downpour storm",
    "song tune melody music",
    "ship boat vessel yacht",
    "forest woods trees jungle",
]
HEADER = ("first", "second", "label")


def synonyms(count):
    generator = random.Random(0)
    for number in range(count):
        own, other = (line.split() for line in generator.sample(ALIKE, 2))
        first, second = generator.sample(own, 2) if number % 2 else map(generator.choice, (own, other))
        yield f"{first} {generator.randrange(9)}", second, "same" if number % 2 else "different"


def copies(count):
    generator, words = random.Random(0), [f"w{number}" for number in range(5000)]
    for number in range(count):
        first, other = generator.sample(words, 8), generator.sample(words, 8)
        second = first[:4] + other[:4] if number % 2 else other
        yield "\n\n".join(first), " ".join(second), "same" if number % 2 else "different"


@pytest.mark.parametrize(
    "pair", [("a\n\n\nb", "c\n\nd"), ("", "b"), ("a\n\nb", ""), ("a\n", "\nb"), ("", "")]
)
def test_a_pair_comes_apart_where_it_was_joined_and_keeps_its_key(pair):
    joined = as_pair(*pair)
    assert list(map(fold, halves_of(Inputs.of([joined])).strings())) == list(map(fold, pair))
    assert fold(joined) == fold(" ".join(pair))


def test_words_alone_see_what_two_texts_share(registry):
    result = train(str(write_csv(Path("pairs.csv"), list(copies(600)), HEADER)), text_column="first,second")
    assert result["test"]["accuracy"] > 0.95
    assert load_model("tickets").predict(["w1 w2 w3 w4\n\nw1 w2 w8 w9", "w1 w2\n\nw3 w4"]) == [
        "same",
        "different",
    ]


def test_a_title_and_its_body_give_the_model_of_one_text(registry):
    rows = [(*text.split(" ", 1), label) for text, label in tickets(600)]
    apart = weights_of(str(write_csv(Path("apart.csv"), rows, HEADER)), text_column="first,second")
    assert apart == weights_of(str(write_csv(Path("joined.csv"), tickets(600))))


def test_the_default_sees_what_two_texts_mean(registry, encoder):
    rows = list(synonyms(500))
    result = train(str(write_csv(Path("pairs.csv"), rows, HEADER)), text_column="first,second", **DEFAULTS)
    [chosen] = [each for each in result["candidates"] if each["chosen"]]
    assert f"{encoder.name} on pairs" in chosen["encoders"]
    model = load_model("tickets")
    new = pd.DataFrame({"first": ["yacht", "yacht"], "second": ["ship", "puppy"]})
    assert model.predict(new) == ["same", "different"]
    assert np.array_equal(model.predict_proba(new)[:1], model.predict_proba(["yacht\n\nship"]))


def test_past_the_limit_a_second_stage_sees_the_relation(registry, encoder, hub_folder, monkeypatch):
    hub_folder(catalog.SECOND_ENGLISH, "model.safetensors")
    monkeypatch.setattr("chunkwise.pipeline.features.encoders.preparing.has_neural", lambda: False)
    monkeypatch.setitem(planner.MOST_TOKENS, "balanced", 15_000)
    repeated = [(word, f"{word} {number}", "same") for word in " ".join(ALIKE).split() for number in range(9)]
    source = write_csv(Path("pairs.csv"), [*synonyms(3200), *repeated], HEADER)
    result = train(str(source), text_column="first,second", **DEFAULTS)
    *_, as_one_text, chosen = result["candidates"]
    assert as_one_text["encoders"] == [catalog.SECOND_ENGLISH.name]
    assert (chosen["chosen"], chosen["encoders"]) == (True, [f"{encoder.name} on pairs"])
    assert chosen["encoded_rows"] < 3200
    assert load_model("tickets").predict(["yacht\n\nship", "yacht\n\npuppy"]) == ["same", "different"]
