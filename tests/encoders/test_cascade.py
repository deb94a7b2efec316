"""Words answer first, and only the rows that they are unsure of reach the real encoder."""

import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from msgspec import structs
from support.data import FILLER, write_csv
from support.encoders import THINGS, things
from support.runs import DEFAULTS, candidate_of, new_run, train
from support.serving import served

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, load_model, steps
from chunkwise.pipeline.features.encoders import catalog
from chunkwise.pipeline.features.encoders.embeddings import estimated_tokens
from chunkwise.pipeline.kinds.encoder import Encoder
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.monitor.measures import predictions_of
from chunkwise.pipeline.predict.folder import description_json, read_description
from chunkwise.pipeline.search import planner
from chunkwise.pipeline.search.cascades import Stages
from chunkwise.pipeline.targets.predictions import HeldOutLogits
from chunkwise.pipeline.targets.target import OneLabel

KEYWORDS = {"animal": "zookeeper", "fruit": "orchard", "vehicle": "motorway"}
SURE, UNSURE = "orchard", "where is the tiger"


def plain_rows(count):
    """Words alone get these right."""
    chance = random.Random(0)
    labels = chance.choices(list(KEYWORDS), k=count)
    return [(" ".join([*chance.choices(FILLER, k=4), KEYWORDS[label]]), label) for label in labels]


@pytest.fixture
def encoded(monkeypatch):
    """The texts that any encoder has read."""
    texts, embed = [], Encoder.embed

    def noting(own, inputs, *rest):
        texts.extend(inputs.strings())
        return embed(own, inputs, *rest)

    monkeypatch.setattr(Encoder, "embed", noting)
    return texts


def chosen(result):
    return next(each for each in result["candidates"] if each["chosen"])


def assert_alike_in_any_batch(model, texts):
    together = model.predict_proba(texts)
    np.testing.assert_array_equal([model.predict_proba([text])[0] for text in texts], together)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(texts[::-1])[::-1], together
    )


def test_the_default_encodes_only_unsure_rows_and_keeps_all_that_needs_vectors(
    registry, encoder, encoded, run, capsys, monkeypatch
):
    source = write_csv(Path("rows.csv").absolute(), plain_rows(400) + things())
    unseen = plain_rows(500)[400:] + things(1)
    result = train(source, test=write_csv(Path("test.csv").absolute(), unseen), **DEFAULTS)
    assert 0.1 <= chosen(result)["encoded_share"] < 0.6
    assert (result["test"]["accuracy"] > 0.97, result["calibration_error"] < 0.05) == (True, True)

    model = load_model("tickets")
    encoded.clear()
    assert model.predict([SURE, UNSURE, SURE]) == ["fruit", "animal", "fruit"]
    assert encoded == [UNSURE]
    assert_alike_in_any_batch(model, [text for text, _ in unseen[-30:]])

    for texts in ([UNSURE, SURE, "a ripe banana", "motorway"], [SURE], [UNSURE]):
        encoded.clear()
        found = predictions_of(model, inputs := Inputs.of(texts))  # as `drift` asks for them
        assert sorted(encoded) == sorted(texts)
        np.testing.assert_array_equal(found.logs, model.predictions(inputs).logs)
        np.testing.assert_array_equal(found.vectors, model.vectors_of(inputs))

    explained = json.loads(run("predict", "tickets", "--text", SURE, "--explain", "--json"))
    assert {each["label"] for each in explained["nearest"]} == {"fruit"}
    foreign = [(f"Interest rates rose by {number} points in the orchard", "") for number in range(200)]
    main(["drift", "tickets", str(write_csv(Path("foreign.csv"), foreign)), "--json"])
    assert "embeddings" in {each["signal"] for each in json.loads(capsys.readouterr().out)["changes"]}

    is_encoding, may_end, embed = Event(), Event(), Encoder.embed

    def slowly(*arguments):
        is_encoding.set()
        may_end.wait(60)
        return embed(*arguments)

    with served("tickets") as client, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(Encoder, "embed", slowly)
        slow = pool.submit(client.post, "/predict", json={"texts": [UNSURE]})
        is_encoding.wait(60)
        quick = client.post("/predict", json={"texts": [SURE]})
        assert not slow.done()  # The sure row did not wait for the encoder.
        may_end.set()
        answers = [each.json()["predictions"][0]["probability"] for each in (quick, slow.result())]
    assert answers == model.predict_proba([SURE, UNSURE]).max(axis=1).tolist()

    run("models", "export", "tickets", "exported")
    description = read_description(path := Path("exported/model.json"))
    damaged = structs.replace(description.cascade, shifts=(0.0,))
    path.write_bytes(description_json(structs.replace(description, cascade=damaged)))
    with pytest.raises(InputError, match="its cascade does not fit"):
        load_model("./exported")


@pytest.mark.soak
@pytest.mark.parametrize(
    "columns", [{"multi_label": True}, {"label_column": "area,label"}], ids=["several", "path"]
)
def test_lists_of_labels_stay_calibrated_across_both_stages(registry, encoder, columns):
    def written(name, rows):
        cells = [(text, "machine" if label == "vehicle" else "nature", label) for text, label in rows]
        return write_csv(Path(name).absolute(), cells, ("text", "area", "label"))

    test = written("test.csv", plain_rows(1200)[1000:] + things(1))
    source = written("rows.csv", plain_rows(1000) + things())
    result = train(source, test=test, refit=True, target_precision=0.99, **DEFAULTS | columns)
    assert chosen(result)["encoded_share"]
    assert (result["test"]["accuracy"] > 0.97, result["calibration_error"] < 0.05) == (True, True)
    model = load_model("tickets")
    assert [each[-1] for each in model.predict([SURE, UNSURE])] == ["fruit", "animal"]
    assert_alike_in_any_batch(model, [SURE, UNSURE, ""])


def test_marks_of_scope_turn_the_cascade_off_and_say_so(registry, encoder, logged):
    source = write_csv(Path("rows.csv").absolute(), plain_rows(400) + things())
    train(source, out_of_scope=True, effort="fast", encoder=encoder.name)
    assert "because --out-of-scope needs its vector" in logged.text
    assert not load_model("tickets").description.cascade


def many_rows(labels):
    """A tenth of them have no keyword, but a word that nearly no other row has."""
    chance, rows = random.Random(1), [row for row in plain_rows(4500) if row[1] in labels][:2800]
    for label in labels:
        for word in THINGS[label][0].split():
            # Made-up endings hide the word from a model of words, and not from an encoder.
            endings = ("".join(chance.choices("qxzjkw", k=3)) for _ in range(7))
            rows += [(f"a {word}{ending}", label) for ending in endings]
    return rows


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (("animal", "vehicle"), {}),
        pytest.param(tuple(KEYWORDS), {"refit": True, "target_precision": 0.99}, marks=pytest.mark.soak),
        pytest.param(tuple(KEYWORDS), {"multi_label": True}, marks=pytest.mark.soak),
    ],
    ids=["two labels", "refit", "several labels"],
)
def test_past_the_limit_a_second_stage_learns_from_the_unsure_rows_alone(
    registry, hub_cache, hub_folder, encoded, monkeypatch, labels, settings
):
    hub_folder(catalog.SECOND_ENGLISH, "model.safetensors")
    monkeypatch.setattr("chunkwise.pipeline.features.encoders.preparing.has_neural", lambda: False)
    monkeypatch.setitem(planner.MOST_TOKENS, "balanced", 15_000)
    rows = many_rows(labels)
    unseen = [row for row in things(1) if row[1] in labels]
    test = write_csv(Path("test.csv").absolute(), unseen + [(f"a {KEYWORDS[each]}", each) for each in labels])
    source = write_csv(Path("rows.csv").absolute(), rows)
    result = train(source, test=test, **DEFAULTS | settings)
    assert (result["outcome"], result["encoder"]) == ("promoted", catalog.SECOND_ENGLISH.name)
    assert chosen(result)["encoded_rows"] < len(rows) / 3
    assert len({text for text, _ in rows} & set(encoded)) < len(rows) * 0.6
    assert result["test"]["accuracy"] > 0.8
    assert_alike_in_any_batch(load_model("tickets"), [SURE, *(text for text, _ in unseen)])

    # The champion's encoder does not lift the limit, and a shuffled file gives the same weights.
    encoded.clear()
    shuffled = write_csv(Path("again.csv").absolute(), rows[::-1])
    run = new_run(shuffled, test=test, name="tickets", **DEFAULTS | settings)
    assert steps.tokenize(run, steps.download(run)).plan.approach.unsure
    again = candidate_of(new_run(shuffled, test=test, name="other", **DEFAULTS | settings))
    assert again.lineage.weights_sha256 == result["weights_sha256"]
    assert not {text for text, _ in rows} & set(encoded)

    monkeypatch.setitem(planner.MOST_TOKENS, "balanced", 1500)  # as if the data had grown
    plan = steps.tokenize(run, steps.download(run)).plan
    [stage], read = plan.approach.unsure, plan.recipe.rows
    validation_tokens = estimated_tokens(read, stage.encoder.length).mean() * read.counts.validation
    assert stage.share * validation_tokens == pytest.approx(stage.most_tokens / 2, rel=0.1)
    monkeypatch.setitem(planner.MOST_TOKENS, "balanced", 1)
    assert steps.tokenize(run, steps.download(run)).plan.approach.unsure[0].share == 0.05


@pytest.mark.soak
def test_long_reviews_get_a_second_stage_by_default(registry, hub_cache, hub_folder, real_data):
    hub_folder(catalog.SECOND_ENGLISH, "model.safetensors")
    result = train(str(real_data / "aclImdb.tar.gz"), **DEFAULTS)
    assert result["test"]["accuracy"] > 0.925
    assert result["calibration_error"] < 0.02


def stages_of(words, second, labels, target=None):
    """Each stage gives the log-odds of the second of two labels."""
    target, keys = target or OneLabel(), np.arange(len(labels), dtype=np.uint64)

    def held_out(odds):
        logits = np.column_stack([np.zeros(len(odds)), odds]).astype(np.float32)
        return HeldOut.of(
            HeldOutLogits(logits, labels.astype(np.int32), np.ones(len(odds)), keys), target.loss
        )

    return Stages.of(held_out(words), held_out(second), target)


def odds_and_labels(rows, words_spread, shift=0.0):
    """The second stage knows all that the words know, and a little more."""
    random = np.random.default_rng(0)
    words = random.normal(shift, words_spread, rows)
    second = words + random.normal(0, 1, rows)
    return words, second, random.random(rows) < 1 / (1 + np.exp(-second))


@pytest.mark.parametrize(("spread", "least", "most"), [(10, 0.1, 0.25), (4, 0.25, 0.5), (0.3, 0.9, 1)])
def test_weaker_words_send_on_more_rows_and_the_cascade_loses_nothing(spread, least, most):
    words, second, labels = odds_and_labels(20_000, spread)
    stages = stages_of(words, second, labels)
    doubt = stages.least_doubt()
    assert least <= stages.share(doubt) <= most
    cascade, whole = stages.mixed(doubt).scores, stages.mixed(0).scores
    assert cascade.accuracy > whole.accuracy - 0.003
    assert cascade.temperature == pytest.approx(1, abs=0.05)


def test_few_rows_prove_nothing_so_all_go_on():
    assert stages_of(*odds_and_labels(300, 10)).least_doubt() == 0


def test_with_costs_the_rows_near_the_priced_cut_go_on():
    words, second, labels = odds_and_labels(20_000, 4, shift=-6)
    stages = stages_of(words, second, labels, OneLabel((1, 50)))
    goes_on = stages.doubts >= stages.least_doubt()
    assert goes_on[np.abs(words + np.log(50)) < 0.5].all()
    assert not goes_on[words > 2].any()
