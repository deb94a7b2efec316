import pytest
from support.runs import train


@pytest.fixture
def trained(registry, source):
    return train(source)
