"""BERT's weights as an ONNX graph. Some mirrors of Hugging Face leave out the ONNX files, and all of our own
encoders for `balanced` are BERTs. So a plain install gets them there too, without PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from msgspec import Struct
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.records import from_json
from chunkwise.pipeline.features.encoders.graph import CONTRIBUTED
from chunkwise.pipeline.features.encoders.repository import CONFIG, WEIGHTS, Config

_WORDS = "embeddings.word_embeddings.weight"
_PROJECTIONS = ("query", "key", "value")


class _BertConfig(Struct):
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-12
    hidden_act: str = "gelu"
    position_embedding_type: str | None = "absolute"
    is_decoder: bool = False


def bert_graph(folder: Path) -> ModelProto | None:
    """Return None for any network but a plain BERT. The graph takes no mask, as an Encoder never pads."""
    content = (folder / CONFIG).read_bytes()
    if from_json(content, Config).model_type != "bert":
        return None
    config = from_json(content, _BertConfig)
    if config.hidden_act != "gelu" or config.position_embedding_type != "absolute" or config.is_decoder:
        return None
    with safetensors.safe_open(folder / WEIGHTS, "numpy") as file:
        names = file.keys()
        if _WORDS not in names or file.get_slice(_WORDS).get_dtype() != "F32":
            return None
    return _Bert(config, safetensors.numpy.load_file(folder / WEIGHTS)).model()


class _Bert:
    def __init__(self, config: _BertConfig, weights: dict[str, Array]) -> None:
        self._config, self._weights = config, weights
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, Array] = {}

    def model(self) -> ModelProto:
        states = self._embeddings()
        for layer in range(self._config.num_hidden_layers):
            states = self._layer(states, f"encoder.layer.{layer}")
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "tokens"])
            for name in ("input_ids", "position_ids")
        ]
        output = helper.make_tensor_value_info(states, TensorProto.FLOAT, None)
        constants = [numpy_helper.from_array(array, name) for name, array in self._constants.items()]
        graph = helper.make_graph(self._nodes, "bert", inputs, [output], constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIBUTED, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def _embeddings(self) -> str:
        words = self._node("Gather", self._stored(_WORDS), "input_ids")
        table = self._stored("embeddings.position_embeddings.weight")
        first_type = self._constant(self._weights["embeddings.token_type_embeddings.weight"][0])
        return self._normalized(words, self._node("Gather", table, "position_ids"), first_type, "embeddings")

    def _layer(self, states: str, name: str) -> str:
        projections = [f"{name}.attention.self.{each}" for each in _PROJECTIONS]
        biases = np.concatenate([self._weights[f"{each}.bias"] for each in projections])
        attended = self._node(
            "MultiHeadAttention",
            *(self._product(states, each) for each in projections),
            self._constant(biases),
            domain=CONTRIBUTED,
            num_heads=self._config.num_attention_heads,
        )
        states = self._added(states, attended, f"{name}.attention.output")
        wide = f"{name}.intermediate.dense"
        bias = self._stored(f"{wide}.bias")
        activated = self._node("BiasGelu", self._product(states, wide), bias, domain=CONTRIBUTED)
        return self._added(states, activated, f"{name}.output")

    def _added(self, states: str, inner: str, name: str) -> str:
        """Project the inner states back, add them to the outer ones, and normalize the sum."""
        bias = self._stored(f"{name}.dense.bias")
        return self._normalized(self._product(inner, f"{name}.dense"), states, bias, name)

    def _normalized(self, first: str, second: str, bias: str, name: str) -> str:
        # ONNX Runtime would fuse `Add` into its SkipLayerNormalization, which takes three times as long.
        total = self._node("Sum", first, second, bias)
        own = [self._stored(f"{name}.LayerNorm.{each}") for each in ("weight", "bias")]
        return self._node("LayerNormalization", total, *own, epsilon=self._config.layer_norm_eps)

    def _product(self, states: str, name: str) -> str:
        return self._node("MatMul", states, self._constant(self._weights[f"{name}.weight"].T))

    def _stored(self, name: str) -> str:
        return self._constant(self._weights[name])

    def _constant(self, array: Array) -> str:
        name = f"constant-{len(self._constants)}"
        self._constants[name] = array
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"result-{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output
