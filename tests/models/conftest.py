import re
import sys
from pathlib import Path

import pytest


@pytest.fixture
def documented_network(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/networks.md").read_text()
    Path("branches.py").write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    yield "branches:build"
    sys.modules.pop("branches", None)
