"""Making an encoder's file from an ONNX graph: in 8 bits where that is faithful, with its settings inside."""

import numpy as np
import onnx
from msgspec import structs
from onnx import ModelProto, NodeProto, numpy_helper
from onnx.helper import make_node, make_opsetid, set_model_props

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.records import to_versioned_json
from chunkwise.pipeline.kinds.encoder import (
    ENCODER_VERSION,
    SETTINGS_KEY,
    TOKENIZER_KEY,
    Encoder,
    EncoderSettings,
)
from chunkwise.pipeline.kinds.image import picture_of
from chunkwise.pipeline.kinds.packed import Inputs

LEAST_COSINE = 0.97  # between a probe's vectors in 8 and in 32 bits
_FEWEST_WEIGHTS = 10_000  # A smaller matrix is not worth the extra steps.
_LARGEST_FACTOR = 64  # Without VNNI, x86 adds two products in 16 bits, and larger weights would overflow.
CONTRIBUTED = "com.microsoft"  # the domain of ONNX Runtime's own operators
_PROBES = (
    "the card was not in the box",
    "the train is late for the game",
    "Could you tell me why my last payment of 25.40 was declined, and when I may try again?",
    "Wo ist mein Paket? 我的包裹在哪里",
)


def encoder_file(model: ModelProto, settings: EncoderSettings, tokenizer: str) -> bytes:
    """Return the content of the file. `model` is used up."""
    probes = _image_probes() if settings.image else Inputs.of(_PROBES)
    _keep_one_output(model)
    content = _with_metadata(model, settings, tokenizer)
    exact = Encoder(content).embed(probes)
    if not np.isfinite(exact).all():
        raise ValueError("it gives numbers that are not finite")
    _quantize(model)
    small = _with_metadata(model, settings, tokenizer)
    if (Encoder(small).embed(probes) * exact.astype(np.float32)).sum(axis=1).min() >= LEAST_COSINE:
        content = small
    encoder = Encoder(content)
    alone = np.concatenate([encoder.embed(each) for each in probes.in_parts(1)])
    if np.array_equal(alone, encoder.embed(probes)):
        return content
    unbatched = structs.replace(settings, batch_tokens=0)
    return _with_metadata(onnx.load_from_string(content), unbatched, tokenizer)


def _image_probes() -> Inputs:
    random = np.random.default_rng(0)
    return Inputs.join([picture_of(random.integers(0, 256, (side, side, 3), np.uint8)) for side in (4, 16)])


def _keep_one_output(model: ModelProto) -> None:
    outputs = model.graph.output
    names = [each.name for each in outputs]
    kept = next((name for name in ("sentence_embedding", "last_hidden_state") if name in names), names[0])
    for each in [each for each in outputs if each.name != kept]:
        outputs.remove(each)


def _with_metadata(model: ModelProto, settings: EncoderSettings, tokenizer: str) -> bytes:
    described = to_versioned_json(settings, ENCODER_VERSION).decode()
    set_model_props(model, {SETTINGS_KEY: described, TOKENIZER_KEY: tokenizer})
    return bytes(model.SerializeToString(deterministic=True))


def _quantize(model: ModelProto) -> None:
    """Store the large matrices in 8 bits, and multiply by them in whole numbers, which is twice as fast.

    ONNX Runtime's own quantizer takes one scale for a whole batch, so a text's vector would depend on its
    neighbours. Here each token has a scale of its own.
    """
    rewriter = _Rewriter(model)
    nodes = [new.SerializeToString() for old in model.graph.node for new in rewriter.replaced(old)]
    graph = model.graph
    del graph.node[:]
    graph.node.extend(map(NodeProto.FromString, nodes))
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in rewriter.added.items())
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name in rewriter.dropped:
            del graph.initializer[position]
    if CONTRIBUTED not in {each.domain for each in model.opset_import}:
        model.opset_import.append(make_opsetid(CONTRIBUTED, 1))


class _Rewriter:
    def __init__(self, model: ModelProto) -> None:
        uses = [name for node in model.graph.node for name in node.input]
        self._matrices = {
            each.name: each
            for each in model.graph.initializer
            if each.data_type == each.FLOAT
            and len(each.dims) == 2
            and each.dims[0] * each.dims[1] >= _FEWEST_WEIGHTS
            and uses.count(each.name) == 1
        }
        self._opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        self._quantized_inputs: set[str] = set()
        self.dropped: set[str] = set()
        self.added: dict[str, Array] = {
            "8/step": np.array(1 / 127, np.float32),
            "8/zero": np.array(128, np.uint8),
            "8/tiny": np.array(1e-12, np.float32),
            "8/last": np.array([-1]),
        }

    def replaced(self, node: NodeProto) -> list[NodeProto]:
        if node.op_type == "MatMul" and node.input[1] in self._matrices:
            (rows, matrix), [result] = node.input, node.output
            self._shrink(matrix, 0, _LARGEST_FACTOR)
            factors = [f"{rows}/8", f"{matrix}/8", "8/step", f"{matrix}/scales", "8/zero"]
            return [
                *self._quantized(rows),
                make_node("MatMulIntegerToFloat", factors, [f"{result}/unscaled"], domain=CONTRIBUTED),
                make_node("Mul", [f"{result}/unscaled", f"{rows}/scales"], [result]),
            ]
        looks_up_rows = node.op_type == "Gather" and not any(each.i for each in node.attribute)
        if looks_up_rows and node.input[0] in self._matrices:
            (table, rows), [result] = node.input, node.output
            self._shrink(table, 1, 127)
            return [
                make_node("Gather", [f"{table}/8", rows], [f"{result}/8"]),
                make_node("Gather", [f"{table}/scales", rows], [f"{result}/scales"]),
                make_node("Cast", [f"{result}/8"], [f"{result}/unscaled"], to=onnx.TensorProto.FLOAT),
                make_node("Mul", [f"{result}/unscaled", f"{result}/scales"], [result]),
            ]
        return [node]

    def _shrink(self, name: str, axis: int, largest: int) -> None:
        matrix = numpy_helper.to_array(self._matrices[name])
        scales = np.abs(matrix).max(axis=axis, keepdims=axis == 1).clip(1e-12) / np.float32(largest)
        self.added |= {f"{name}/8": np.rint(matrix / scales).astype(np.int8), f"{name}/scales": scales}
        self.dropped.add(name)

    def _quantized(self, rows: str) -> list[NodeProto]:
        if rows in self._quantized_inputs:
            return []
        self._quantized_inputs.add(rows)
        sizes, largest = f"{rows}/sizes", f"{rows}/largest"
        return [
            make_node("Abs", [rows], [sizes]),
            make_node("ReduceMax", [sizes, "8/last"], [largest])
            if self._opset >= 18
            else make_node("ReduceMax", [sizes], [largest], axes=[-1]),
            make_node("Add", [largest, "8/tiny"], [f"{rows}/scales"]),
            make_node("Div", [rows, f"{rows}/scales"], [f"{rows}/within-1"]),
            make_node("QuantizeLinear", [f"{rows}/within-1", "8/step", "8/zero"], [f"{rows}/8"]),
        ]
