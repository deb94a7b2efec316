import json
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from support.processes import chunkwise, wait_for
from support.runs import train

from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.registry.versions import ENTRY_FORMAT
from chunkwise.pipeline.serving import following


@pytest.fixture
def two_versions(champion, source):
    train(source, seed=1, promote=False)


def version_of(client):
    return (
        client.post("/predict", json={"texts": ["a"]}).raise_for_status().json()["predictions"][0]["version"]
    )


def test_it_keeps_serving_and_says_why_until_the_fault_is_gone(
    two_versions, registry, serve, run, home, monkeypatch
):
    monkeypatch.setattr(following, "_RETRY_SECONDS", 0)
    client = serve("tickets")

    def look():
        client.follower.look()
        return version_of(client), " ".join(client.get("/health").raise_for_status().json()["problems"])

    run("models", "promote", "tickets/2")
    weights = registry.fetch(registry.aliased("tickets"), "model/weights.safetensors")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-9])
    version, problem = look()
    assert (version, "tickets/2 does not load" in problem) == (1, True)
    weights.write_bytes(whole)
    assert look() == (2, "")
    (home / "mlflow").rename(home / "away")
    version, problem = look()
    assert (version, "cannot be looked up" in problem) == (2, True)
    (home / "away").rename(home / "mlflow")
    assert look() == (2, "")


def test_it_follows_a_folder_that_is_replaced(two_versions, serve, run):
    run("models", "export", "tickets", "exported")
    client = serve("./exported")
    shutil.rmtree("exported")
    client.follower.look()
    assert version_of(client) == 1
    run("models", "export", "tickets/2", "exported")
    client.follower.look()
    assert version_of(client) == 2


def test_the_quick_reader_agrees_with_mlflow(two_versions, registry, source):
    train(source, seed=2)
    registry.client.set_registered_model_alias("tickets", "canary", "2")
    registry.client.delete_model_version("tickets", "3")
    registry.client.create_registered_model("theirs")
    quick = quick_registry()
    for read in (
        lambda each: each.names(),
        lambda each: each.versions("tickets"),
        lambda each: each.versions("tickets", outcome="kept"),
        lambda each: [each.version("tickets", number) for number in range(5)],
        lambda each: (each.find("tickets@canary"), each.notes("tickets"), each.versions("none")),
        lambda each: each.fetch(each.find("tickets/2"), "lineage.json"),
        lambda each: each.tagged_runs("chunkwise/tickets", "chunkwise.format_version", str(ENTRY_FORMAT)),
    ):
        assert read(quick) == read(registry) != []
    assert "client" not in vars(quick)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_command_follows_under_load_and_drains(two_versions, run, workers):
    with chunkwise("serve", "tickets", "--port", 0, "--workers", workers, "--json") as server:
        server.wait_for_log('"url"')
        url, seen, may_stop = json.loads(server.stdout)["url"], [], threading.Event()

        def ask():
            with httpx.Client(base_url=url, timeout=60, headers={"Connection": "close"}) as client:
                while not may_stop.wait(0.01):
                    seen.append(version_of(client))

        with ThreadPoolExecutor(2) as pool:
            askers = [pool.submit(ask) for _ in range(2)]
            try:
                for command, version in (
                    ((), 1),
                    (("promote", "tickets/2"), 2),
                    (("rollback", "tickets"), 1),
                ):
                    if command:
                        run("models", *command)
                    wait_for(lambda version=version: seen[-20:] == [version] * 20 or askers[0].done())
            finally:
                may_stop.set()
        assert [each.exception() for each in askers] == [None, None]
        assert f"chunkwise_rows_total {len(seen)}.0" in httpx.get(f"{url}/metrics").text
        assert server.listening_hosts() == {"127.0.0.1"}

        body = json.dumps({"texts": ["parcel lost"]}).encode()
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as slow:
            head = ["POST /predict HTTP/1.1", "Expect: 100-continue", f"Content-Length: {len(body)}"]
            slow.sendall("\r\n".join([*head, "", ""]).encode())
            assert b"100 Continue" in slow.recv(1000)
            server.process.send_signal(signal.SIGTERM)
            if workers == 1:
                wait_for(lambda: not server.listening_hosts())
            slow.sendall(body)
            assert b"delivery" in slow.makefile("rb").read()
        server.finish().assert_nothing_is_left()


def test_it_refuses_to_start_unsafely_or_in_vain(champion, run):
    assert "CHUNKWISE_SERVE_TOKEN" in run("serve", champion, "--host", "0.0.0.0", status=2)
    assert "no model named" in run("serve", "other", status=2)
    Path("file").touch()
    assert "file" in run("serve", champion, "--log", "file", status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in run("serve", champion, "--port", taken.getsockname()[1], status=2)
