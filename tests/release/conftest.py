import json
import warnings
from pathlib import Path

import pytest
from support import release


@pytest.fixture(
    params=sorted(path.parent for path in Path(__file__).parent.glob("*/pinned.json")),
    ids=lambda path: path.name,
)
def fixtures(request):
    """The folder of one release. The sources that it was pinned with are in the current folder."""
    release.write_sources()
    return request.param


@pytest.fixture
def pinned(fixtures):
    return json.loads((fixtures / "pinned.json").read_text())


@pytest.fixture
def pinned_weights(fixtures):
    """The release's digests on this kind of machine. Weights are equal bit for bit only within one kind."""
    for each in json.loads((fixtures / "weights.json").read_text()):
        if each["machine"] == release.machine():
            return each["weights_sha256"]
    warnings.warn(f"{fixtures.name} has no digests for this machine. pin.py adds them.", stacklevel=1)
    return {}


@pytest.fixture
def old_registry(fixtures, home):
    """The home folder holds the registry that the release wrote."""
    release.restore_registry(fixtures / "registry.tar.xz", home)
