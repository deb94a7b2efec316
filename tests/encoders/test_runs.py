"""Runs with the real small encoder: what they choose, cache and store."""

import json
import pickle
import shutil
from contextlib import closing
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from support import runs
from support.data import tickets, write_csv
from support.encoders import things
from support.images import stripes, write_images
from support.runs import candidate_of, new_run, score, train, weights_of

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, load_model, steps
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.features import vectors
from chunkwise.pipeline.features.encoders import catalog, embeddings
from chunkwise.pipeline.predict.folder import FORMAT_VERSION
from chunkwise.pipeline.registry import connection
from chunkwise.pipeline.search import planner as planning
from chunkwise.pipeline.search import trainer, trials
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.pruning import prune, usage

DEFAULTS = runs.DEFAULTS | {"epochs": 3}


@pytest.fixture
def few():
    return write_csv(Path("few.csv").absolute(), things())


@pytest.fixture
def unseen():
    return write_csv(Path("unseen.csv").absolute(), things(1))


def plan_of(source, **settings):
    run = new_run(source, **runs.DEFAULTS | settings)
    return steps.tokenize(run, steps.download(run)).plan


def test_the_default_knows_words_that_it_never_saw_and_is_served_everywhere(
    registry, encoder, few, unseen, home
):
    result = train(few, test=unseen, target_precision=0.8, **DEFAULTS)
    assert result["test"]["accuracy"] > 0.8 > 0.6 > train(few, test=unseen, name="words")["test"]["accuracy"]
    assert (result["encoder"], result["vectors"]) == (catalog.ENGLISH.name, "none")
    candidates = result["candidates"]
    assert [each["chosen"] for each in candidates].count(True) == 1
    assert min(candidates, key=lambda each: each["validation"]["log_loss"])["chosen"]
    assert {(each["validation"]["rows"], each["validation"]["folds"]) for each in candidates} == {(50, 5)}
    assert [] in [each["encoders"] for each in candidates]
    assert all(each["name"] in Path(result["report"]).read_text() for each in candidates)
    assert train(few, test=unseen, target_precision=0.8, **DEFAULTS)["outcome"] == "unchanged"

    texts, labels = map(list, zip(*things(1), strict=True))
    model = load_model("tickets")
    probabilities = model.predict_proba(texts)
    assert np.mean(np.array(model.predict(texts)) == labels) == pytest.approx(result["test"]["accuracy"])
    np.testing.assert_array_equal([model.predict_proba([text])[0] for text in texts], probabilities)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(texts), probabilities)
    assert score("tickets", str(unseen), "scored.csv")["rows"] == len(texts)
    mlflow.set_tracking_uri(connection.tracking_uri())
    try:
        served = mlflow.pyfunc.load_model("models:/tickets@champion").predict(texts)
    finally:
        mlflow.set_tracking_uri(None)
    assert list(served["label"]) == model.predict(texts) == list(pd.read_csv("scored.csv")["label"])

    assert main(["models", "export", "tickets", "exported"]) == 0
    shutil.rmtree(home)
    np.testing.assert_array_equal(load_model("./exported").predict_proba(texts), probabilities)
    assert json.loads(Path("exported/model.json").read_text())["format_version"] == FORMAT_VERSION
    assert "onnxruntime==" in Path("exported/requirements.txt").read_text()
    [file] = Path("exported").glob("*.onnx")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"damaged: the encoder .* checksum"):
        load_model("./exported")


def test_a_night_encodes_only_its_new_rows_and_stores_no_second_encoder(
    registry, encoder, home, logged, monkeypatch
):
    def night(rows, **settings):
        return train(
            write_csv(Path("rows.csv").absolute(), rows), report_examples=False, **DEFAULTS | settings
        )

    for _ in range(3):
        night(things())
        prune(str(home / "work"))
    more = things() + things(1)[:3]
    encoded, embed = [], embeddings.Encoder.embed
    monkeypatch.setattr(
        embeddings.Encoder,
        "embed",
        lambda own, inputs, *rest: encoded.extend(inputs) or embed(own, inputs, *rest),
    )
    second = night(more[::-1])
    of_rows = [text for text in encoded if len(text) > 1]  # Loading the new champion tries out two others.
    assert sorted(of_rows) == sorted(text.encode() for text, _ in more[-3:])
    assert (second["version"], second["comparison"]["version"]) == (2, 1)
    assert len(list((home / "mlflow").rglob("*.onnx"))) == 1

    prune(str(home / "work"))
    assert len(list((home / "work/embeddings").glob("*/"))) == 2
    prune(str(home / "work"), everything=True)
    assert usage(str(home / "work"))["embeddings"] == 0
    fresh = weights_of(write_csv(Path("again.csv").absolute(), more), name="other", **DEFAULTS)
    assert fresh == second["weights_sha256"]


def test_an_interrupted_encoding_goes_on_where_it_stopped(encoder, few, logged, monkeypatch, home):
    with monkeypatch.context() as patch:
        patch.setattr(embeddings, "_write_part", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            plan_of(few)
    kept, damaged = sorted((home / "work/embeddings").glob("*/new-*"))
    damaged.write_bytes(damaged.read_bytes()[:-100])
    cached = len(embeddings.map_arrays(str(kept))["keys"])
    plan_of(few)
    assert f"Encoding {53 - cached} rows with {catalog.ENGLISH.name}; {cached} are cached." in logged.text


@pytest.mark.soak
def test_the_command_gives_the_same_weights_on_a_cluster(train_command, encoder, few, tmp_path):
    on_cluster = train_command(few, "--effort", "balanced", "--epochs", 3, "--name", "things")
    assert on_cluster["encoder"] == catalog.ENGLISH.name
    shutil.copytree(Path(encoder.url).parents[1], tmp_path / "other/encoders")
    here = weights_of(few, encoder=None, epochs=3, work_dir=tmp_path / "other")
    assert on_cluster["weights_sha256"] == here


@pytest.mark.soak
def test_an_encoder_that_does_not_help_is_dropped(registry, encoder, logged):
    """The label lies in the order of two words in the middle, which the encoder never gets to."""
    filler = "; " * 260
    rows = [
        (f"{number} {filler} {'xq zv' if number % 2 else 'zv xq'} {filler}", number % 2)
        for number in range(30)
    ]
    source = write_csv(Path("rows.csv").absolute(), rows)
    result = train(source, **DEFAULTS)
    assert result["encoder"] is None
    assert any(each["encoders"] for each in result["candidates"])
    assert not load_model("tickets").description.encoders
    assert train(source, **DEFAULTS)["version"] == 1


def test_without_a_network_auto_trains_on_words_and_a_name_fails(registry, source):
    result = train(source, **runs.DEFAULTS)
    assert any(each.startswith("Training without an encoder") for each in result["warnings"])
    assert result["weights_sha256"] == weights_of(source, effort="fast", name="other")
    with pytest.raises(InputError, match="has not been downloaded"):
        train(source, encoder=catalog.ENGLISH.name)


def test_only_fast_and_none_turn_the_encoder_off(encoder, few):
    plain = plan_of(few, effort="fast")
    assert not plain.searches
    assert plan_of(few, encoder="none").key == plain.key
    for named in ({}, {"model": "linear"}, {"vectors": "none"}, {"vectors": "corpus"}, {"l2": 0.001}):
        assert plan_of(few, **named).approach.frozen == (encoder,)
    assert Settings.from_values({"source": "x", "vectors": "auto"}, Path()).effort is None


def test_a_night_without_an_encoder_does_not_decide_the_next(registry, encoder, few, source):
    without_a_champion = plan_of(few).key
    assert train(source)["outcome"] == "promoted"
    assert plan_of(few).key == without_a_champion


def test_the_size_of_the_data_decides(registry, encoder, few, monkeypatch):
    train(few, name="grown", **DEFAULTS)
    monkeypatch.setitem(planning.MOST_TOKENS, "balanced", 1)
    monkeypatch.setattr(planning, "is_small", lambda rows: False)
    assert plan_of(few).key == plan_of(few, effort="balanced").key == plan_of(few, effort="fast").key
    assert plan_of(few, encoder=encoder.name).approach.frozen == (encoder,)
    assert plan_of(few, name="grown").approach.frozen == (encoder,)


def test_texts_in_another_language_ask_for_the_multilingual_encoder(encoder, monkeypatch):
    rows = [
        (f"Meine {word} ist kaputt, bitte ersetzen {n}", word)
        for n in range(40)
        for word in ("Karte", "Lampe")
    ]
    asked = []
    monkeypatch.setattr(planning, "prepare", lambda name, *rest: asked.append(name) or encoder)
    plan_of(write_csv(Path("rows.csv").absolute(), rows))
    assert asked == [catalog.MULTILINGUAL.name]

    monkeypatch.setattr(vectors, "take_snapshot", lambda name, store: asked.append(name))
    assert plan_of("rows.csv", effort="fast").recipe.vectors.choice == "none"
    assert asked == [catalog.MULTILINGUAL.name]
    keywords = [(f"{word} broken replacement {n}", word) for n in range(40) for word in ("card", "lamp")]
    plan_of(write_csv(Path("keywords.csv").absolute(), keywords), effort="fast")
    assert asked[1:] == [vectors.AUTO_VECTORS]


@pytest.mark.soak
def test_a_tables_text_is_encoded_beside_its_other_columns(registry, encoder):
    def table(name, side):
        rows = [(text, plan, f"{label}-{plan}") for text, label in things(side) for plan in ("free", "paid")]
        return write_csv(Path(name).absolute(), rows, ("text", "plan", "label"))

    columns = {"text_column": "text", "categorical_columns": "plan"}
    result = train(table("rows.csv", 0), test=table("test.csv", 1), **columns, **DEFAULTS)
    assert result["test"]["accuracy"] > 0.8
    assert load_model("tickets").predict([{"text": "a tiger", "plan": "paid"}]) == ["animal-paid"]


@pytest.mark.soak
def test_best_blends_a_fine_tuned_encoder_with_the_linear_model(
    registry, shallow_encoder, scheduler, monkeypatch
):
    for module in (planning, trainer, trials):
        monkeypatch.setattr(module, "is_small", lambda rows: False)
    monkeypatch.setattr("chunkwise.pipeline.models.neural.transformer._TEXTS_TO_SEE", 1)
    source = write_csv(Path("rows.csv").absolute(), tickets(400, noise=0.35))
    run = new_run(source, effort="best", encoder=shallow_encoder, epochs=2, refit=True)
    with closing(Cluster(Settings("unused", scheduler=scheduler), run.store)) as run.workers:
        candidate = candidate_of(run)
    candidates = candidate.lineage.candidates
    assert [each.model for each in candidates].count("transformer") == 1
    assert sum(each.name.startswith("a blend") for each in candidates) == 3
    assert min(candidates, key=lambda each: each.loss).chosen
    assert not any(each.encoded_share for each in candidates)
    assert steps.validate(run, candidate).test.accuracy > 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "cnn", "encoder": "someone/encoder"}, "--encoder does not apply to the model cnn"),
        ({"model": "transformer", "encoder": "none"}, "needs an encoder"),
        ({"model": "transformer", "width": 8}, "--width does not apply"),
    ],
)
def test_settings_that_contradict_each_other(source, settings, message):
    with pytest.raises(InputError, match=message):
        plan_of(source, **settings)


def test_a_missing_folder_is_refused_before_any_server_starts(source, capsys):
    assert main(["train", str(source), "--encoder", "./missing"]) == 2
    assert "no such folder" in capsys.readouterr().err


def test_a_setting_of_the_model_leaves_images_their_encoder(encoder, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    source = write_images("images", stripes(60))
    assert plan_of(source).recipe.model.model == "convnet"  # Their encoder cannot be had here.
    asked = []
    monkeypatch.setattr(planning, "prepare", lambda name, *rest: asked.append(name) or encoder)
    monkeypatch.setattr(steps, "embed_rows", lambda *arguments: None)
    assert plan_of(source, learning_rate=0.001).recipe.model.model == "linear"
    assert asked == [catalog.IMAGES.name]
    with pytest.raises(InputError, match=r"--width does not apply.*--model"):
        plan_of(source, width=8)
