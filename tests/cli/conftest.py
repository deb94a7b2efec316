import pytest
from support.runs import train

from chunkwise.cli.main import main


@pytest.fixture
def trained(registry, source):
    return train(source)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        captured = capsys.readouterr()
        assert not (status and captured.out)
        return captured.err if status else captured.out

    return run
