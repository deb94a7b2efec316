"""The real server, in this process."""

import random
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


def answers_to(client, texts):
    return client.post("/predict", json={"texts": list(texts)}).raise_for_status().json()["predictions"]


def send_labels(client, labels):
    """`labels` are pairs of an answer and its true label. Return the server's receipt."""
    feedback = [{"prediction_id": answer["prediction_id"], "label": label} for answer, label in labels]
    return client.post("/feedback", json={"feedback": feedback}).raise_for_status().json()


def play(client, rows, wrong=1.0, right=1.0):
    """Send the rows, and then the labels of these shares of the wrong and the right answers."""
    chance = random.Random(len(rows))
    pairs = list(
        zip(answers_to(client, (text for text, _ in rows)), (label for _, label in rows), strict=True)
    )
    sent = [pair for pair in pairs if chance.random() < (right if pair[0]["label"] == pair[1] else wrong)]
    send_labels(client, sent)
    return pairs
