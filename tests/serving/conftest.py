from contextlib import ExitStack

import pytest
from support.runs import train
from support.serving import served


@pytest.fixture
def serve():
    """Start the real server in this process. It looks at the registry only at `client.follower.look()`."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(served(*arguments, **options))


@pytest.fixture
def champion(registry, source):
    train(source)
    return "tickets"
