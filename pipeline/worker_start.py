"""The fork server of a local cluster imports this while Prefect starts, and so pays once for all workers."""

import gc

import chunkwise.pipeline.models.linear.model
import chunkwise.pipeline.steps  # noqa: F401
from chunkwise.pipeline.kinds.bags import bags_of
from chunkwise.pipeline.kinds.packed import Inputs

bags_of(Inputs.of(["a"]))  # Numba takes a quarter of a second to load its first kernel.
gc.freeze()  # Otherwise each worker searches all the libraries for garbage, and copies their memory.
