"""The real server, in this process."""

import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from chunkwise.pipeline.serving.app import Routes
from chunkwise.pipeline.serving.connections import Connection
from chunkwise.pipeline.serving.server import followers_for, open_log
from chunkwise.pipeline.serving.settings import ServerSettings


@contextmanager
def served(model, token=None, log=None, shadow=None):
    settings = ServerSettings(str(model), log=log and str(log), shadow=shadow)
    follower, shadow = followers_for(settings)
    app = Routes(follower, token, open_log(settings, follower.current.model), shadow).app()
    server = uvicorn.Server(uvicorn.Config(app, http=Connection, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60) as client:
                client.follower = follower
                yield client
        finally:
            server.should_exit = True
            thread.join()
