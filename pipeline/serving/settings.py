"""What a server is started with, and its limits."""

import os

from msgspec import Struct

from chunkwise.pipeline.core.errors import InputError

HOST, PORT = "127.0.0.1", 8000

MOST_BODY_BYTES = 10 << 20
MOST_ROWS = 10_000
MOST_OPEN_REQUESTS, MOST_OPEN_BYTES = 256, 64 << 20  # for each worker
MOST_WAIT_SECONDS = 2.0  # that other requests may add to a new one
HEADER_SECONDS = 10  # from a new connection to the end of its first headers
UPLOAD_SECONDS = 30
IDLE_SECONDS = 75  # Load balancers keep a connection for 60 s, and must be the ones to close it.
DRAIN_SECONDS = 60


class ServerSettings(Struct, frozen=True):
    model: str
    trust_code: bool = False
    log: str | None = None  # a folder
    shadow: str | None = None  # another model


def server_token() -> str | None:
    """It is not a flag, because other users of the machine can see a command line."""
    token = os.environ.get("CHUNKWISE_SERVE_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("CHUNKWISE_SERVE_TOKEN must be one line of ASCII.")
    return token or None
