"""Clients that hold connections or leave, and a worker with a fault."""

import json
import resource
import socket
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from support.processes import chunkwise, wait_for

from chunkwise.pipeline.serving import batching, settings

HALF_SENT = (b"", b"GET /health HTTP/1.1\r\nHo", b"POST /predict HTTP/1.1\r\nContent-Length: 99\r\n\r\n{")


def connect(url, sent):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(url).port), 60)
    with suppress(ConnectionError):
        connection.sendall(sent)
    return connection


def test_it_answers_beside_more_idle_connections_than_it_may_open_files(champion):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    with chunkwise("serve", champion, "--port", 0, "--json", preexec_fn=few_files) as server:
        server.wait_for_log('"url"')
        url = json.loads(server.stdout)["url"]
        httpx.get(f"{url}/health", timeout=60)
        for sent in HALF_SENT:
            with ExitStack() as idle:
                for _ in range(300):
                    idle.enter_context(connect(url, sent))
                assert httpx.post(f"{url}/predict", json={"texts": ["parcel"]}).status_code == 200


@pytest.mark.parametrize("sent", [*HALF_SENT, b"GET /health HTTP/1.1\r\n\r\nGET /hea"])
def test_a_connection_that_stalls_is_closed(champion, serve, monkeypatch, sent):
    for name in ("HEADER_SECONDS", "UPLOAD_SECONDS", "IDLE_SECONDS"):
        monkeypatch.setattr(settings, name, 0.2)
    with connect(serve(champion).base_url, sent) as stalled:
        answered = stalled.makefile("rb").read()  # It returns only once the server has closed.
    assert answered.count(b"HTTP/1.1 ") == sent.count(b"\r\n\r\n")


def test_a_slow_answer_is_not_cut_off(champion, serve, monkeypatch):
    client = serve(champion)
    for name in ("HEADER_SECONDS", "UPLOAD_SECONDS"):
        monkeypatch.setattr(settings, name, 0.2)
    model = client.follower.current.model
    monkeypatch.setattr(
        model, "predictions", lambda rows, real=model.predictions: time.sleep(0.8) or real(rows)
    )
    monkeypatch.setattr(batching, "_QUICK_SECONDS", 0)
    assert client.post("/predict", json={"texts": ["parcel"]}).status_code == 200


def test_the_work_for_a_client_that_has_left_is_dropped(champion, serve, monkeypatch):
    client, has_left, answered = serve(champion, log="log"), threading.Event(), []
    model = client.follower.current.model

    def slowly(rows, real=model.predictions):
        answered.append(len(rows))
        has_left.wait(60)
        time.sleep(0.05)
        return real(rows)

    monkeypatch.setattr(model, "predictions", slowly)
    monkeypatch.setattr(batching, "_BATCH_SECONDS", 0)
    monkeypatch.setattr(batching, "_QUICK_SECONDS", 0)
    body = json.dumps({"texts": ["parcel"] * 1500}).encode()
    with connect(
        client.base_url, b"POST /predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    ):
        wait_for(lambda: answered)
    has_left.set()
    wait_for(lambda: 'status="499"} 1.0' in client.get("/metrics").text, 30)
    assert (sum(answered), 'status="200"' in client.get("/metrics").text) == (1, False)
    assert list(Path("log").glob("*.jsonl")) == []


def test_every_scrape_shows_the_fault_of_one_worker_for_as_long_as_it_lives(champion):
    with chunkwise("serve", champion, "--port", 0, "--workers", 2, "--log", "log", "--json") as server:
        server.wait_for_log('"url"')
        url = json.loads(server.stdout)["url"]

        def logs():
            httpx.post(f"{url}/predict", json={"texts": ["a"]}, timeout=60).raise_for_status()
            return list(Path("log").glob("*.jsonl"))

        def scrapes():
            with httpx.Client(headers={"Connection": "close"}) as client:
                return {"chunkwise_problems 1.0" in client.get(f"{url}/metrics").text for _ in range(30)}

        wait_for(lambda: len(logs()) == 2)
        [blocked, _] = logs()
        [victim] = (
            each
            for each in server.family()
            if any(own.path.endswith(blocked.name) for own in each.open_files())
        )
        blocked.unlink()
        blocked.mkdir()
        wait_for(lambda: logs() and "not logged" in server.stderr)
        wait_for(lambda: True in scrapes())
        assert scrapes() == {True}
        victim.kill()
        wait_for(lambda: victim not in server.family())
        wait_for(lambda: scrapes() == {False}, 60)


def test_a_log_in_an_open_folder_is_private(champion, serve):
    Path("log").mkdir()
    serve(champion, log="log").post("/predict", json={"texts": ["a"]})
    assert [each.stat().st_mode & 0o777 for each in sorted(Path("log").iterdir())] == [0o700, 0o600]
