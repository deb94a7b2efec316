"""A pretrained network in PyTorch: loading it, and exporting it to ONNX. This needs the `neural` extra."""

import inspect
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from torch import Tensor, nn

from chunkwise.pipeline.kinds.encoder import EncoderSettings, session_of
from chunkwise.pipeline.predict.devices import exclusive_torch

_MOST_ERROR = 1e-3  # of a token's state, as a share of its length. Rounding gives about a hundredth of this.


class TokenStates(nn.Module):
    """Gives the last layer's state for each token of a text, or each patch of an image."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.network = transformers.AutoModel.from_pretrained(
            folder,
            trust_remote_code=False,
            use_safetensors=True,
            local_files_only=True,
            dtype=torch.float32,
            attn_implementation="eager",
        )
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if takes_any_size else {}

    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        # Without a mask, the library looks at a text's length and positions in Python, and a trace would
        # keep what it decided for the example. That loses a sliding window.
        if mask is None and not inputs.is_floating_point():
            mask = torch.ones_like(inputs)
        masking = {} if mask is None else {"attention_mask": mask}
        states: Tensor = self.network(inputs, **masking, **self._options).last_hidden_state
        return states


def exported(network: TokenStates, settings: EncoderSettings) -> onnx.ModelProto:
    """The graph takes no attention mask, because an Encoder never pads. Raise ValueError if it is wrong."""
    if image := settings.image:
        name, example, axes = "pixel_values", torch.zeros(1, 3, image.side, image.side), {}
    else:
        name, example, axes = "input_ids", torch.full((2, 5), 9), {0: "rows", 1: "tokens"}
    file = io.BytesIO()
    with exclusive_torch(0), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        # The exporter that traces takes a tenth of the time of the newer one, and writes the same bytes
        # wherever PyTorch is installed.
        with _without_standard_output():
            torch.onnx.export(
                network.eval(),
                (example,),
                file,
                input_names=[name],
                dynamic_axes={name: axes},
                opset_version=17,
                dynamo=False,
            )
        _require_same_states(file.getvalue(), name, network, settings)
    return onnx.load_from_string(file.getvalue())


def _require_same_states(graph: bytes, name: str, network: TokenStates, settings: EncoderSettings) -> None:
    """A trace follows one example, so it can be wrong for any other."""
    session = session_of(graph)
    for what, probe in _probes(network, settings):
        expected, found = network(probe).numpy(), session.run(None, {name: probe.numpy()})[0]
        errors, sizes = (np.linalg.norm(each, axis=-1) for each in (found - expected, expected))
        if (errors > _MOST_ERROR * sizes.max()).any():
            raise ValueError(f"once exported to ONNX, it gives other vectors than in PyTorch for {what}")


def _probes(network: TokenStates, settings: EncoderSettings) -> Iterator[tuple[str, Tensor]]:
    if image := settings.image:
        yield "an image", torch.randn(1, 3, image.side, image.side)
        return
    words = network.network.get_input_embeddings().num_embeddings
    shorter = [length for length in (2, 17, 100, 400) if length < settings.length]
    for length in (*shorter, settings.length):
        rows = 3 if length < 100 else 1
        yield f"a text of {length} tokens", torch.randint(words, (rows, length))


@contextmanager
def _without_standard_output() -> Iterator[None]:
    """If an export fails, PyTorch prints its whole graph from C++, where a command's JSON belongs."""
    saved = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
