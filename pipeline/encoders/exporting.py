"""A pretrained network in PyTorch: loading it, and exporting it to ONNX. This needs the `neural` extra."""

import inspect
import io
import warnings
from pathlib import Path

import onnx
import torch
import transformers
from torch import Tensor, nn

from chunkwise.pipeline.inputs.encoder import EncoderSettings
from chunkwise.pipeline.predict.devices import exclusive_torch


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
        masking = {} if mask is None else {"attention_mask": mask}
        states: Tensor = self.network(inputs, **masking, **self._options).last_hidden_state
        return states


def exported(network: TokenStates, settings: EncoderSettings) -> onnx.ModelProto:
    """The graph has no attention mask, because an Encoder never pads."""
    if image := settings.image:
        name, example, axes = "pixel_values", torch.zeros(1, 3, image.side, image.side), {}
    else:
        name, example, axes = "input_ids", torch.full((2, 5), 9), {0: "rows", 1: "tokens"}
    file = io.BytesIO()
    with exclusive_torch(0), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        # The exporter that traces takes a tenth of the time of the newer one, and writes the same bytes
        # wherever PyTorch is installed.
        torch.onnx.export(
            network.eval(),
            (example,),
            file,
            input_names=[name],
            dynamic_axes={name: axes},
            opset_version=17,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
