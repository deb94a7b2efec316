"""Getting an encoder, and what it makes of a text."""

import json
import shutil
import socket
import warnings

import numpy as np
import onnx
import pytest
import torch
import transformers
from huggingface_hub import constants
from support.data import tickets
from support.encoders import linked_copy, tiny_encoder, with_config

from chunkwise.pipeline import InputError
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.data.fetch import hub
from chunkwise.pipeline.features.encoders import catalog, preparing
from chunkwise.pipeline.features.encoders.exporting import TokenStates
from chunkwise.pipeline.features.encoders.language import foreign_share
from chunkwise.pipeline.features.encoders.preparing import prepare
from chunkwise.pipeline.features.encoders.repository import Repository
from chunkwise.pipeline.kinds.encoder import (
    POOLINGS,
    SETTINGS_KEY,
    TOKENIZER_KEY,
    Encoder,
    EncoderSettings,
    TextReader,
    session_of,
    unit_length,
)
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.models.neural.fine_tuning import _pooled
from chunkwise.pipeline.store.outputs import Store

TEXTS = [text for text, _ in tickets(40)] + ["", " ", "Wo ist mein Paket? 我的包裹", "word " * 5000, "\x00🙂"]


def alone(encoder, texts):
    return np.concatenate([encoder.embed(Inputs.of([text])) for text in texts])


def test_a_text_gets_the_same_bits_alone_and_in_any_batch(encoder):
    opened = Encoder(encoder.content())
    assert (opened.settings.length, opened.settings.batch_tokens) == (256, 256)
    expected = alone(opened, TEXTS)
    np.testing.assert_array_equal(opened.embed(Inputs.of(TEXTS)), expected)
    np.testing.assert_array_equal(opened.embed(Inputs.of(TEXTS[::-1]), threads=2)[::-1], expected)
    assert len(np.unique(expected, axis=0)) == len(TEXTS) - 1  # Only the two blank texts are alike.


def test_in_8_bits_it_agrees_with_the_original_in_pytorch(encoder, hub_folder):
    folder = hub_folder(catalog.TRAINABLE_ENGLISH, "model.safetensors")
    opened, network = Encoder(encoder.content()), TokenStates(folder).eval()
    tokens = TextReader((folder / "tokenizer.json").read_text(), opened.settings).tokens(
        Inputs.of(TEXTS[-9:])
    )
    with torch.no_grad():
        original = np.concatenate([network(torch.tensor([each])).mean(dim=1).numpy() for each in tokens])
    assert (unit_length(original) * opened.embed(Inputs.of(TEXTS[-9:]))).sum(axis=1).min() > 0.97
    assert len(encoder.content()) < 25e6


_DECODER = {"num_key_value_heads": 1, "head_dim": 8, "use_cache": False}
_WINDOWED = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "bert": {"num_hidden_layers": 2},
    "modernbert": _WINDOWED | {"local_attention": 32},
    "qwen3": _DECODER,
    "gemma3_text": _DECODER | _WINDOWED | {"sliding_window": 32, "use_bidirectional_attention": True},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_agrees_with_pytorch_at_every_length(family, tmp_path):
    folder = tiny_encoder(tmp_path / "encoder", family, max_position_embeddings=256, **FAMILIES[family])
    opened = Encoder(prepare(str(folder), Store()).content())
    network = transformers.AutoModel.from_pretrained(folder).eval()
    words = " ".join(TEXTS[:40]).split()
    texts = Inputs.of(" ".join(words[:length]) for length in (1, 17, 200))
    tokens = TextReader((folder / "tokenizer.json").read_text(), opened.settings).tokens(texts)
    with torch.no_grad():
        original = [network(torch.tensor([each])).last_hidden_state[0].mean(dim=0) for each in tokens]
    np.testing.assert_allclose(opened.embed(texts), unit_length(np.stack(original)), atol=2e-3)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (lambda states: states if states.shape[1] < 20 else -states, "other vectors .* 32 tokens"),
        (torch.diff, "aten::diff"),
    ],
    ids=["differs", "fails"],
)
def test_a_bad_export_is_refused_and_prints_nothing(tmp_path, monkeypatch, capfd, changed, cause):
    forward = TokenStates.forward
    monkeypatch.setattr(TokenStates, "forward", lambda own, inputs: changed(forward(own, inputs)))
    with pytest.raises(InputError, match=cause):
        prepare(str(tiny_encoder(tmp_path / "encoder", hidden_act="relu")), Store())
    assert capfd.readouterr().out == ""


def test_a_graph_that_scales_by_the_batch_gets_one_text_at_a_time(hub_folder, tmp_path):
    folder = linked_copy(hub_folder(catalog.ENGLISH, "onnx/model_quantized.onnx"), tmp_path / "encoder")
    (folder / "onnx/model_quantized.onnx").replace(folder / "onnx/model.onnx")
    opened = Encoder(prepare(str(folder), Store()).content())
    assert opened.settings.batch_tokens == 0
    np.testing.assert_array_equal(opened.embed(Inputs.of(TEXTS[:9])), alone(opened, TEXTS[:9]))


@pytest.mark.soak
def test_the_multilingual_encoder_needs_no_pytorch_with_or_without_its_onnx_file(
    hub_folder, tmp_path, monkeypatch
):
    """Hugging Face has `onnx/model.onnx` at our commit, and some mirrors have not. This one is like it."""
    without = linked_copy(hub_folder(catalog.MULTILINGUAL, "model.safetensors"), tmp_path / "without")
    shutil.rmtree(without / "onnx", ignore_errors=True)
    published = linked_copy(without, tmp_path / "published")
    (published / "model.safetensors").unlink()
    (published / "onnx").mkdir()

    class Published(TokenStates):
        def forward(self, ids, mask, types):
            return self.network(ids, attention_mask=mask, token_type_ids=types).last_hidden_state

    names, ids = ["input_ids", "attention_mask", "token_type_ids"], torch.full((2, 5), 9)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Published(without).eval(),
            (ids, torch.ones_like(ids), torch.zeros_like(ids)),
            published / "onnx/model.onnx",
            input_names=names,
            dynamic_axes={name: {0: "rows", 1: "tokens"} for name in names},
            opset_version=14,
            dynamo=False,
        )
    monkeypatch.setattr(preparing, "has_neural", lambda: False)
    texts = Inputs.of(["Wo ist mein Paket?", "我的包裹在哪里", "Das Wetter ist heute schön."])
    first, second = (
        Encoder(prepare(str(each), Store()).content()).embed(texts) for each in (published, without)
    )
    assert (first * second.astype(float)).sum(axis=1).min() > 0.99
    assert first[0] @ first[1] > 0.7 > first[0] @ first[2]


def test_a_long_text_is_read_at_both_ends_unless_the_file_is_older(encoder):
    tokenizer = session_of(encoder.content()).get_modelmeta().custom_metadata_map[TOKENIZER_KEY]
    texts = Inputs.of(f"{start} {'word ' * 9000} {end}" for start, end in ("ab", "ac", "db"))
    for reads_end, distinct in ((True, 3), (False, 2)):
        tokens = TextReader(tokenizer, EncoderSettings(("mean",), 256, reads_end=reads_end)).tokens(texts)
        assert len(set(map(tuple, tokens))) == distinct
        assert {(len(each), each[0], each[-1]) for each in tokens} == {(256, 101, 102)}


def test_a_folder_is_exported_once_and_again_when_it_changes(shallow_encoder, tmp_path, logged):
    folder = linked_copy(shallow_encoder, tmp_path / "encoder")
    first = prepare(str(folder), Store())
    assert prepare(str(folder), Store()) == first
    assert logged.text.count("Preparing") == 1

    with_config(folder, "sentence_bert_config.json", max_seq_length=8)
    with_config(folder, "config_sentence_transformers.json", prompts={"Classification": "topic: "})
    changed = Encoder(prepare(str(folder), Store()).content())
    vectors = changed.embed(Inputs.of(["one two three four five six", "one seven three four five six"]))
    np.testing.assert_array_equal(vectors[0], vectors[1])
    np.testing.assert_array_equal(vectors[:1], alone(Encoder(first.content()), ["topic: one four five six"]))


@pytest.mark.parametrize(
    ("pooling", "modes", "unpooled"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, ("cls", "max"), 0),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, ("mean_sqrt_len_tokens",), 0),
        ({"pooling_mode_lasttoken": True}, ("lasttoken",), 0),
        ({"pooling_mode": "weightedmean", "include_prompt": False}, ("weightedmean",), 3),
    ],
)
def test_it_follows_the_models_pooling_and_prefix(shallow_encoder, tmp_path, pooling, modes, unpooled):
    folder = linked_copy(shallow_encoder, tmp_path / "e5-small-v2")
    with_config(folder, "1_Pooling/config.json", pooling_mode_mean_tokens=False, **pooling)
    settings = Repository(str(folder)).text_settings()
    assert (settings.pooling, settings.prefix, settings.unpooled_tokens) == (modes, "query: ", unpooled)


@pytest.mark.parametrize("name", POOLINGS)
def test_fine_tuning_pools_a_padded_batch_as_serving_pools_one_text(name):
    states, lengths = np.random.default_rng(0).normal(size=(3, 6, 4)).astype(np.float32), np.array([6, 1, 4])
    padded = _pooled(name, torch.tensor(states), torch.tensor(np.arange(6) < lengths[:, None]))
    each = [POOLINGS[name](row[None, :length]) for row, length in zip(states, lengths, strict=True)]
    np.testing.assert_allclose(padded, np.concatenate(each), atol=1e-5)


def test_pickles_and_a_repositorys_code_are_never_run(shallow_encoder, tmp_path):
    folder = linked_copy(shallow_encoder, tmp_path / "encoder")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    with pytest.raises(InputError, match="cannot be used"):
        prepare(str(folder), Store())
    assert not (tmp_path / "ran").exists()
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="never opens pickled weights"):
        prepare(str(folder), Store())


def test_an_unusable_folder_is_explained(shallow_encoder, tmp_path, monkeypatch):
    folder = linked_copy(shallow_encoder, tmp_path / "encoder")
    with pytest.raises(InputError, match=r"has no preprocessor_config\.json"):
        prepare(str(folder), Store(), image_side=98)
    monkeypatch.setattr(preparing, "has_neural", lambda: False)
    assert prepare(str(folder), Store()).length == 256  # A plain BERT needs no PyTorch.
    with_config(folder, hidden_act="relu")
    with pytest.raises(InputError, match=r"has no ONNX weights.*\[neural\]"):
        prepare(str(folder), Store())
    (folder / "model.onnx").write_text("not a graph")
    with pytest.raises(InputError, match="cannot be used"):
        prepare(str(folder), Store())


def test_a_newer_encoder_file_is_refused(encoder):
    model = onnx.load_from_string(encoder.content())
    [entry] = [each for each in model.metadata_props if each.key == SETTINGS_KEY]
    entry.value = json.dumps({"format_version": 99})
    with pytest.raises(InputError, match="format version 99"):
        Encoder(model.SerializeToString())


def test_a_name_that_cannot_be_had(web, monkeypatch):
    with pytest.raises(InputError, match=r"someone/encoder .* offline mode"):
        prepare("someone/encoder", Store())
    monkeypatch.setattr(constants, "ENDPOINT", web.url("").rstrip("/"))
    with pytest.raises(InputError, match="Hugging Face does not give it"):
        prepare("someone/encoder", Store())

    monkeypatch.setattr(hub, "STALL_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(TransientError, match="Could not download the encoder someone/encoder"):
            prepare("someone/encoder", Store())


@pytest.mark.parametrize(("name", "kept_bytes"), [("onnx/model.onnx", None), ("tokenizer.json", 1000)])
def test_a_damaged_file_in_hugging_faces_cache_is_fetched_again(
    hub_folder, tmp_path, monkeypatch, name, kept_bytes
):
    known, original = catalog.ENGLISH, hub_folder(catalog.ENGLISH, "onnx/model.onnx")
    copy = shutil.copytree(original.parents[1], tmp_path / "hub" / original.parents[1].name, symlinks=True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(copy.parent))
    damaged, sound = copy / "snapshots" / known.commit / name, (original / name).read_bytes()
    blob = damaged.parent / damaged.readlink()
    blob.unlink()  # It may be a link to a file that other repositories share.
    blob.write_bytes(
        sound[:kept_bytes] if kept_bytes else sound[:9999] + bytes([sound[9999] ^ 1]) + sound[10000:]
    )
    with pytest.raises(InputError, match=f"{name} is damaged"):
        prepare(known.name, Store())
    monkeypatch.delenv("CHUNKWISE_OFFLINE")
    assert (hub.download(known.name, known.commit, [name], False) / name).read_bytes() == sound


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("My new card has still not arrived", 0),
        ("wireless keyboard black", 0),
        ("Zalando", 0),
        ("Meine neue Karte ist immer noch nicht angekommen", 1),
        ("No puedo entrar en mi cuenta", 1),
        ("Je n'arrive pas à réinitialiser mon mot de passe", 1),
        ("Где моя карта", 1),
        ("我的包裹在哪里", 1),
    ],
)
def test_which_texts_count_as_foreign(hub_folder, text, share):
    vocabulary = json.loads((hub_folder(catalog.ENGLISH) / "tokenizer.json").read_text())["model"]["vocab"]
    assert foreign_share([text], set(filter(str.isascii, vocabulary))) == share
