"""`chunkwise train` and the flow, with real Prefect, Dask and MLflow."""

import os
import pty
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from support.data import tickets, with_shuffled_labels, write_csv
from support.processes import BIN, FAST, free_port, start_training, wait_for
from support.runs import weights_of

from chunkwise.cli.main import main

STEPS = ["download", "tokenize", "train", "validate", "register"]
SLOW = ("--chunks", 3, "--average-every", 1)  # over a hundred rounds an epoch


def finished_steps(prefect, flow_run, count):
    def find():
        task_runs = prefect.task_runs(flow_run)
        return (
            sum(each["state_type"] in ("COMPLETED", "FAILED") for each in task_runs.values()) == count
            and task_runs
        )

    return wait_for(find)


def test_a_download_that_fails_twice_is_retried_on_prefects_record(prefect, registry, web, source):
    web.faults = [503, "drop"]
    url = web.serve("/tickets.csv", source.read_bytes()).replace("//", "//user:hush@") + "?token=hush"
    with start_training(url, "--workers", 2) as command:
        result = command.result()
        assert "hush" not in command.stdout + command.stderr
        assert command.stderr.count("will be retried") == 2
        assert "\x1b" not in command.stderr, "only a terminal gets live bars"
        assert re.search(r"Dask dashboard: http://127\.0\.0\.1:\d+/status", command.stderr)
    assert (result["name"], result["version"], result["outcome"]) == ("tickets", 1, "promoted")
    assert list(result["seconds"]) == [*STEPS, "total"]
    assert result["weights_sha256"] == weights_of(source, work_dir="elsewhere")
    assert Path(result["report"]).is_file()

    flow_run = prefect.latest_run()
    task_runs = finished_steps(prefect, flow_run, 5)
    assert [task_runs[step]["run_count"] for step in STEPS] == [3, 1, 1, 1, 1]
    states = prefect.get("task_run_states/", task_run_id=task_runs["download"]["id"])
    assert [state["name"] for state in states].count("AwaitingRetry") == 2
    assert (flow_run["state_type"], len(web.requests)) == ("COMPLETED", 3)
    assert registry.aliased("tickets").tags["prefect_flow_run_id"] == flow_run["id"]
    assert "Epoch 1" in prefect.logs(flow_run)
    [artifact] = prefect.post("artifacts/filter", flow_runs={"id": {"any_": [flow_run["id"]]}})
    assert "tickets/1" in artifact["data"]
    assert "hush" not in f"{flow_run} {task_runs} {prefect.logs(flow_run)}"
    assert not [path for path in Path("home").rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


def test_bad_input_is_not_retried_and_writes_nothing(prefect, home, tmp_path):
    write_csv(tmp_path / "one.csv", [(text, "same") for text, _ in tickets(100)])
    with start_training("one.csv") as command:
        assert "only one label" in command.finish(2).stderr
        assert command.stdout == ""
        command.assert_nothing_is_left()
    assert finished_steps(prefect, prefect.latest_run(), 2)["tokenize"]["run_count"] == 1
    assert not list(home.glob("work/rows/*"))


def test_a_missing_file_is_refused_before_prefect_is_imported():
    with start_training("missing.csv", PYTHONPROFILEIMPORTTIME=1) as command:
        assert "missing.csv: no such file" in command.finish(2).stderr
        imported = re.findall(r"\| +(\w+)$", command.stderr, re.MULTILINE)
    assert "msgspec" in imported and "prefect" not in imported


def test_a_held_model_ends_with_status_3_and_trips_the_documented_alert(
    prefect, train_command, tmp_path, web, pytestconfig, monkeypatch
):
    manual = (pytestconfig.rootpath / "docs/unattended.md").read_text()
    example = re.search(r"## Alerts.*?```python(.*?)```", manual, re.DOTALL)[1]
    exec(example.replace("https://alerts.example.org/hook", web.url("/hook")), {})
    with write_csv(tmp_path / "noise.csv", with_shuffled_labels(tickets(600))).open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)  # This run also shows that a flow can read standard input.
        result = train_command("-", status=3)
    assert prefect.latest_run()["parameters"]["source"] == "-"
    state = prefect.latest_run()["state"]
    assert (result["outcome"], state["type"], state["name"]) == ("held", "FAILED", "Held")
    assert result["reason"].replace(repr(result["baseline"]["label"]), "'…'") in state["message"]
    assert prefect.latest_run()["run_count"] == 1
    assert "Held: stdin/1 held: [baseline]" in wait_for(lambda: web.posted, 60)[0]
    for automation in prefect.post("automations/filter"):
        prefect.request("DELETE", f"automations/{automation['id']}")


def test_a_stuck_network_is_held_without_a_version(prefect, train_command, tmp_path):
    source = write_csv(tmp_path / "noise.csv", with_shuffled_labels(tickets(1000)))
    result = train_command(source, "--model", "cnn", "--width", 32, status=3)
    state = prefect.latest_run()["state"]
    assert (result["version"], state["name"], "[stuck]" in state["message"]) == (None, "Held", True)


@pytest.mark.parametrize(("noise", "status", "outcome"), [(0, 0, "promoted"), (1, 3, "held")])
def test_a_lost_last_answer_of_prefect_costs_no_result(train_command, monkeypatch, noise, status, outcome):
    send, repeated = httpx.Client.send, []

    def lose_the_last_answer(self, request, **options):
        answer = send(self, request, **options)
        is_last = request.url.path.endswith("/set_state") and re.search(b"COMPLETED|FAILED", request.content)
        if is_last and not repeated:
            repeated.append(request)
            raise httpx.ReadError("lost")
        return answer

    monkeypatch.setattr(httpx.Client, "send", lose_the_last_answer)
    source = write_csv(Path("rows.csv"), with_shuffled_labels(tickets(600)) if noise else tickets(600))
    assert (train_command(source, status=status)["outcome"], len(repeated)) == (outcome, 1)


def test_a_prefect_server_that_is_down_is_named(source, scheduler, capsys):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"}):
        assert main(["train", str(source), "--scheduler", scheduler]) == 1
    assert "No Prefect server answers" in capsys.readouterr().err


def test_embedded_servers_listen_on_loopback_and_end_with_the_command(source, prefect_database):
    proxies = {
        "HTTP_PROXY": "127.0.0.1:1",
        "ALL_PROXY": "socks://127.0.0.1:1",
    }  # Neither leads to our servers.
    with start_training(source, *SLOW, "--workers", 1, **proxies) as command:
        command.wait_for_log("Epoch 1")
        assert command.listening_hosts() == {"127.0.0.1"}
        command.interrupt()
        assert "Interrupted" in command.finish(130).stderr
        command.assert_nothing_is_left()
    with sqlite3.connect(prefect_database) as database:
        assert database.execute("select state_type from flow_run").fetchall() == [("CRASHED",)]


@pytest.mark.soak
def test_the_very_first_run_compiles_its_kernels(source, tmp_path):
    with start_training(source, "--workers", 2, NUMBA_CACHE_DIR=tmp_path / "kernels") as command:
        assert command.result()["outcome"] == "promoted"
        command.assert_nothing_is_left()


@pytest.mark.soak
def test_an_interrupted_run_resumes_and_its_embedded_servers_end_even_after_sigkill(source, prefect_database):
    with start_training(source, *SLOW) as command:
        command.wait_for_log("Epoch 1")
        command.interrupt()
        command.finish(130)
    with start_training(source, *SLOW) as command:
        command.wait_for_log("Resuming from the checkpoint")
        command.process.send_signal(signal.SIGKILL)
        command.assert_nothing_is_left()


@pytest.mark.skipif(sys.platform != "linux", reason="reads a pseudo-terminal to its end in Linux's way")
@pytest.mark.soak
def test_a_terminal_shows_live_bars(prefect, scheduler, registry, source, web):
    ours, theirs = pty.openpty()
    url = web.serve("/tickets.csv", source.read_bytes())
    flags = [*FAST, "--scheduler", scheduler, "--average-every", "2", "--epochs", "2"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [BIN / "chunkwise", "train", url, *flags], stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as command:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # The terminal closes when the command ends.
            while piece := os.read(ours, 65536):
                shown += piece
        printed = command.stdout.read().decode()
    assert (command.returncode, printed.splitlines()[0]) == (0, "tickets/1: promoted")
    drawn = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())  # without the colours and cursor moves
    assert re.search(r"Downloading tickets.csv +[━╸╺]+", drawn)
    bars = re.findall(r"[━╸╺] *epoch (\d+) round (\d+)/\d+ loss [\d.]+ [\d,]+ rows/s", drawn)
    rounds = [(int(epoch), int(number)) for epoch, number in bars]
    assert len(set(rounds)) >= 3
    assert rounds == sorted(rounds)


@pytest.mark.soak
def test_accuracy_on_real_data_with_default_settings(train_command, real_data):
    flags = ["--test", real_data / "banking77/test.csv", "--vectors", real_data / "glove.6B.50d.zip"]
    result = train_command(real_data / "banking77/train.csv", *flags)
    assert result["test"]["accuracy"] >= 0.898
    assert (len(result["labels"]), result["rows"]["test"], result["chunks"]) == (77, 3080, 2)
    assert result["vector_coverage"] > 0.9
    assert result["calibration_error"] < 0.05
