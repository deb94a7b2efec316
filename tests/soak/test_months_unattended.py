"""Faults of servers that run for months, with the real clock, limits and encoder."""

import json
import resource
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from support.data import tickets, write_csv
from support.prefect_record import PrefectRecord
from support.processes import FAST, chunkwise, wait_for
from support.runs import DEFAULTS, train

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1500)]


def subjects(web):
    return [json.loads(each)["subject"] for each in web.posted]


def test_a_schedule_goes_on_after_the_whole_stack_is_killed_in_mid_run(registry, source, web, run):
    web.faults = ["stall"]
    url = web.serve("/tickets.csv", source.read_bytes())
    run("schedule", url, *FAST, "--cron", "* * * * *", "--notify", web.url("/hook"))
    with chunkwise("up", "--workers", 1):
        wait_for(web.stalled.is_set)
    with chunkwise("up", "--workers", 1) as up:
        up.wait_for_log("The stack is up")
        wait_for(lambda: registry.aliased("tickets"))
        # Prefect holds the crash's event back, because it has forgotten the one before.
        wait_for(lambda: web.posted, 1000)
        assert subjects(web) == ["chunkwise: tickets failed"]
        states = [each["state_type"] for each in PrefectRecord.of_the_stack().runs_of("retrain-tickets")]
        assert states[0] == "CRASHED"


def test_a_schedule_that_no_worker_serves_is_shown_and_reported_once(registry, source, web, run):
    run("schedule", source, "--cron", "* * * * *", "--pool", "mistyped", "--notify", web.url("/hook"))
    with chunkwise("up", "--workers", 1):
        wait_for(lambda: web.posted, 300)
        time.sleep(150)
        [waiting] = json.loads(run("status", "--json"))["models"][0]["waiting"]
    assert "has missed its runs since" in waiting and waiting.endswith("Is a Prefect worker running?")
    assert subjects(web) == ["chunkwise: tickets missed a run"]


def test_a_server_with_an_encoder_outlasts_idle_clients_and_one_that_leaves(registry, encoder):
    def usual_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    train(write_csv(Path("rows.csv"), tickets(200)), **DEFAULTS | {"encoder": encoder.name})
    with chunkwise(
        "serve", "tickets", "--port", 0, "--log", "log", "--json", preexec_fn=usual_limit
    ) as server:
        server.wait_for_log('"url"')
        url = json.loads(server.stdout)["url"]
        with ExitStack() as stack:
            idle = [
                stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port), 60))
                for _ in range(1100)
            ]
            assert httpx.get(f"{url}/health").status_code == 200
            assert {each.recv(1) for each in idle} == {b""}
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(
                f"{url}/predict", json={"texts": [text * 20 for text, _ in tickets(1500)]}, timeout=0.5
            )
        wait_for(lambda: 'status="499"} 1.0' in httpx.get(f"{url}/metrics").text)
        assert list(Path("log").rglob("*.jsonl")) == []
