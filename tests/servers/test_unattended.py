"""Deployments, schedules and runs at once, on real Prefect and MLflow servers."""

import json
import os
import shutil
import socket
from contextlib import ExitStack
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.prefect_record import PrefectRecord
from support.processes import Program, chunkwise, free_port, start_training, wait_for
from support.runs import train

from chunkwise.pipeline import load_model
from chunkwise.pipeline.registry.history import history
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.settings import Settings


@pytest.fixture
def mlflow_server(tmp_path, monkeypatch, empty_registry):
    port, database = free_port(), shutil.copy(empty_registry, tmp_path / "server.db")
    stores = ("--backend-store-uri", f"sqlite:///{database}", "--artifacts-destination", tmp_path / "served")
    place = ("--host", "127.0.0.1", "--port", port, "--workers", 1)
    with Program("mlflow", "server", *stores, *place, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as server:
        server.wait_for_log("Uvicorn running")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        yield


@pytest.fixture
def nightly(prefect, pytestconfig):
    """The deployment, after Prefect's own command has deployed prefect.yaml."""
    shutil.copy(pytestconfig.rootpath / "prefect.yaml", ".")
    Program("prefect", "work-pool", "create", "chunkwise", "--type", "process", "--overwrite").finish()
    Program("prefect", "--no-prompt", "deploy", "--all").finish()
    return prefect.get("deployments/name/chunkwise-train/nightly")


def test_prefect_yaml_deploys_with_every_setting_as_a_parameter(nightly):
    schema = nightly["parameter_openapi_schema"]["properties"]
    assert set(schema) == {each.name for each in fields(Settings)}
    assert all(each["description"] and ("type" in each or "anyOf" in each) for each in schema.values())
    assert nightly["parameters"] == {"source": "demo", "effort": "fast", "vectors": "corpus"}


@pytest.mark.soak
def test_a_prefect_worker_retrains_on_a_schedule(prefect, nightly, registry, web):
    from prefect.blocks.system import Secret

    url = web.serve("/tickets.csv", write_csv(Path("export.csv"), tickets(600)).read_bytes())
    Secret(value={"CHUNKWISE_SOURCE_AUTHORIZATION": "Bearer hush"}).save("export-access")
    parameters = {"source": url, "effort": "fast", "vectors": "none", "workers": 1, "secret": "export-access"}
    # Two missed nights, and a schedule that fires once more, soon after them.
    past = [datetime.now(UTC) - timedelta(days=days) for days in (1, 2)]
    states = [{"type": "SCHEDULED", "state_details": {"scheduled_time": when.isoformat()}} for when in past]
    missed = [prefect.start_run("nightly", parameters=parameters, state=state) for state in states]

    with Program(
        "prefect", "worker", "start", "--pool", "chunkwise", PREFECT_WORKER_QUERY_SECONDS=1
    ) as worker:
        assert sorted(prefect.ended(run)["type"] for run in missed) == ["CANCELLED", "COMPLETED"]
        assert registry.aliased("tickets").number == 1
        assert web.requests[0][2]["Authorization"] == "Bearer hush"

        web.faults = ["stall"]
        web.serve("/tickets.csv", write_csv(Path("export.csv"), tickets(800)).read_bytes())
        doomed = prefect.start_run("nightly", parameters=parameters)
        wait_for(web.stalled.is_set)
        os.kill(int(prefect.get(f"flow_runs/{doomed['id']}")["infrastructure_pid"].rpartition(":")[2]), 9)
        assert prefect.ended(doomed)["type"] == "CRASHED"

        soon = {"interval": 86400, "anchor_date": (datetime.now(UTC) + timedelta(seconds=8)).isoformat()}
        body = {"parameters": parameters, "schedules": [{"schedule": soon, "active": True}]}
        prefect.request("PATCH", f"deployments/{nightly['id']}", json=body)
        prefect.post(f"deployments/{nightly['id']}/schedule")  # rather than wait a minute for the scheduler
        scheduled = next(run for run in prefect.runs_of("nightly") if run["auto_scheduled"])
        assert prefect.ended(scheduled)["type"] == "COMPLETED"  # so the killed run has freed its slot
        assert [version.number for version in registry.versions("tickets")] == [1, 2]
        assert registry.version("tickets", 2).tags["prefect_flow_run_id"] == scheduled["id"]

        flags = [part for name, value in parameters.items() for part in ("--param", f"{name}={value}")]
        Program("prefect", "deployment", "run", "chunkwise-train/on-demand", *flags).finish()
        [rerun] = prefect.runs_of("on-demand")
        assert "tickets/2 unchanged" in prefect.ended(rerun)["message"]
        assert "hush" not in worker.stdout + worker.stderr + prefect.logs(rerun)

        scoring = {
            "model": "tickets/2",
            "source": url,
            "output": str(Path("out.csv").absolute()),
            "workers": 1,
        }
        state = prefect.ended(prefect.start_run("batch", "score", parameters=scoring))
        assert "tickets/2 labelled 800 rows" in state["message"]
        assert len(Path("out.csv").read_text().splitlines()) == 801


def four_runs_at_once(source, homes):
    with ExitStack() as stack:
        commands = [
            stack.enter_context(
                start_training(
                    source,
                    "--max-features",
                    features,
                    "--workers",
                    1,
                    "--gate-metric",
                    "log_loss",
                    CHUNKWISE_HOME=home,
                )
            )
            for features, home in zip((30, 40, 1000, 50), homes, strict=True)
        ]
        results = [command.result() for command in commands]
    assert sorted(result["version"] for result in results) == [1, 2, 3, 4]
    best = min(results, key=lambda result: result["test"]["log_loss"])
    assert load_model("tickets").version == best["version"]
    # Each was judged against the one that was champion just before it, so no two decisions overlapped.
    champion = None
    for result in sorted(results, key=lambda result: result["version"]):
        assert (result["comparison"] or {}).get("version") == champion
        champion = result["version"] if result["outcome"] == "promoted" else champion
    assert history(Registry(), "tickets")[-1].version == champion


@pytest.mark.soak
def test_four_runs_at_once_on_one_new_home(source, home):
    four_runs_at_once(source, [home] * 4)


@pytest.mark.soak
def test_four_runs_at_once_on_separate_homes_that_share_only_servers(
    prefect, mlflow_server, source, tmp_path
):
    four_runs_at_once(source, [tmp_path / f"pod{number}" for number in range(4)])
    assert prefect.get("v2/concurrency_limits/chunkwise-promote-tickets")["active_slots"] == 0
    assert not list(tmp_path.glob("pod*/mlflow"))
    assert chunkwise("models", "promote", "tickets/1", "--json").result()["aliases"] == ["champion"]


@pytest.mark.soak
def test_pruning_frees_the_files_on_an_mlflow_server(mlflow_server, source, tmp_path):
    for seed in range(4):
        train(source, seed=seed, tolerance=1, keep_versions=1)
    assert [each.number for each in Registry().versions("tickets")] == [3, 4]
    assert len(list((tmp_path / "served").rglob("weights.safetensors"))) == 2


SCRIPT_WITHOUT_A_MAIN_GUARD = """
from pathlib import Path
from chunkwise.flows.train import train
from chunkwise.pipeline import HeldError
try:
    train(Path("noisy.csv"), name="earlier", effort="fast", vectors="none", workers=1, min_accuracy=1)
except HeldError as error:
    print(error.result["checks"])
"""


@pytest.mark.soak
def test_up_avoids_a_taken_port_and_shows_a_scripts_earlier_run_and_a_later_command(
    registry, prefect_database, source
):
    write_csv(Path("noisy.csv"), tickets(600, noise=0.4))
    Path("tasks.py").write_text("raise SystemExit('the wrong tasks')")
    Path("script.py").write_text(SCRIPT_WITHOUT_A_MAIN_GUARD)
    with Program("python", "script.py") as script:
        assert script.finish().stdout == "['min_accuracy']\n"
        script.assert_nothing_is_left()
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        chunkwise("up", "--json", "--port", taken.getsockname()[1]) as up,
    ):
        up.wait_for_log("The stack is up")
        addresses = json.loads(up.stdout)
        assert f":{taken.getsockname()[1]}/" not in addresses["prefect_ui"]
        assert "is up already" in chunkwise("up").finish(2).stderr
        prefect = PrefectRecord.of_the_stack()
        assert prefect.latest_run()["parameters"]["name"] == "earlier"
        earlier_steps = prefect.task_runs(prefect.latest_run()).values()
        assert [each["state_type"] for each in earlier_steps] == ["COMPLETED"] * 5  # none lost at the stop

        with start_training(source, "--name", "direct", "--seed", 1) as command:
            assert addresses["dask_dashboard"] in command.finish().stderr
        assert prefect.latest_run()["parameters"]["name"] == "direct"

        up.interrupt()
        up.finish().assert_nothing_is_left()
