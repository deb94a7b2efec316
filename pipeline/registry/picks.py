"""The rows that `suggest` has picked. They are hard by design, so the gate must not take them for broken."""

import numpy as np

from chunkwise.pipeline.registry import Version
from chunkwise.pipeline.registry.version_files import PICKED
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.store.array_files import serialized
from chunkwise.pipeline.store.outputs import digest_of


def record_picks(registry: Registry, version: Version, keys: list[int]) -> None:
    """Each list gets a file of its own, so two commands at once lose nothing."""
    name, arrays = PICKED + digest_of(keys)[:12], {"keys": np.array(keys, np.uint64)}
    registry.add_file(version, f"{name}.safetensors", b"".join(serialized(arrays)))
    registry.tag(version, {name: str(len(keys))})
