"""The rows that `suggest` has picked. They are hard by design, so the gate must not take them for broken."""

from collections.abc import Iterable

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.registry.version_files import read_arrays
from chunkwise.pipeline.registry.versions import Registry, Version
from chunkwise.pipeline.store.array_files import serialized
from chunkwise.pipeline.store.keys import digest_of

_PICKED = "picked-"  # It starts the name of a file, and of the tag that promises it.


def record_picks(registry: Registry, version: Version, keys: list[int]) -> None:
    """Each list gets a file of its own, so two commands at once lose nothing."""
    name, arrays = _PICKED + digest_of(keys)[:12], {"keys": np.array(keys, np.uint64)}
    registry.add_file(version, f"{name}.safetensors", b"".join(serialized(arrays)))
    registry.tag(version, {name: str(len(keys))})


def picked_keys(registry: Registry, versions: Iterable[Version]) -> Array:
    found = [
        read_arrays(registry.fetch(version, f"{tag}.safetensors"))["keys"]
        for version in versions
        for tag in version.tags
        if tag.startswith(_PICKED)
    ]
    return np.concatenate([np.empty(0, np.uint64), *found])


def inherit_picks(registry: Registry, heir: Version, versions: Iterable[Version]) -> None:
    """The picked rows stay in the source when the version that picked them is removed."""
    if len(keys := np.unique(picked_keys(registry, versions))):
        record_picks(registry, heir, keys.tolist())
