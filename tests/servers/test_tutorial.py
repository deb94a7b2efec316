"""The tutorial's commands, as they are written, on the servers of `chunkwise up`."""

import json
import re
import shlex
from pathlib import Path

import httpx
import pytest
from support.prefect_record import PrefectRecord
from support.processes import chunkwise

from chunkwise.cli.main import main
from chunkwise.flows.stack_address import running_stack


@pytest.fixture
def commands(pytestconfig):
    tutorial = (pytestconfig.rootpath / "docs/tutorial.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", tutorial, re.DOTALL)
    lines = [shlex.split(line) for block in blocks for line in block.splitlines()]
    assert {line[0] for line in lines} == {"chunkwise"}
    return [line[1:] for line in lines]


def test_it_leads_from_an_export_to_a_scheduled_model(commands, registry, prefect_database, capsys):
    commands.remove(["up"])  # It starts first here, so that the two training runs use its servers too.
    *until_scheduled, unschedule = commands
    with chunkwise("up", "--workers", 1) as up:
        up.wait_for_log("The stack is up")
        addresses = running_stack()
        assert set(addresses) >= {"prefect_ui", "prefect_api", "dask_dashboard", "scheduler", "mlflow_ui"}
        assert up.stdout.startswith(f"Front page       {addresses['front_page']}\n")
        for page, title in (("prefect_ui", "Prefect"), ("dask_dashboard", "Dask"), ("mlflow_ui", "MLflow")):
            assert addresses[page] in up.stdout
            assert title in httpx.get(addresses[page], follow_redirects=True, timeout=60).text

        for command in until_scheduled:
            assert main(command) == 0, capsys.readouterr().err
        printed = capsys.readouterr().out
        assert "packages/1: promoted" in printed
        assert re.search(r"^asyncio\t[\d.]+\t\w+\t[\d.]+\tWait until", printed, re.MULTILINE)
        assert Path("labelled.csv").read_text().startswith("text,input_label,label,probability,version")
        assert [version.number for version in registry.versions("packages")] == [1, 2]

        prefect = PrefectRecord(addresses["prefect_api"])
        deployments = {each["name"]: each for each in prefect.post("deployments/filter")}
        assert set(deployments) == {"nightly", "on-demand", "batch", "traffic", "retrain-packages"}
        scheduled = deployments["retrain-packages"]
        expected = {
            "source": str(Path("export").absolute()),
            "name": "packages",
            "effort": "fast",
            "vectors": "corpus",
        }
        assert scheduled["parameters"] == expected
        assert scheduled["schedules"][0]["schedule"]["cron"] == "0 3 * * *"

        with Path("export/train.csv").open("a") as export:
            export.write("Close the event loop and cancel its tasks.,asyncio\n")
        flow_run = prefect.start_run("retrain-packages")
        state = prefect.ended(flow_run)
        assert (state["type"], "packages/3" in state["message"]) == ("COMPLETED", True)
        assert addresses["dask_dashboard"] in prefect.logs(flow_run)

        capsys.readouterr()
        assert main(["schedule", "export", "--name", "packages", "--timezone", "Asia/Tokyo", "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == {
            "name": "packages",
            "deployment": "chunkwise-train/retrain-packages",
            "cron": "0 3 * * *",
            "timezone": "Asia/Tokyo",
        }
        assert main(["schedule", "export", "--cron", "often"]) == 2
        assert "--cron" in capsys.readouterr().err
        assert main(unschedule) == 0
        assert len(prefect.post("deployments/filter")) == 4
        assert up.listening_hosts() == {"127.0.0.1"}
        up.interrupt()
        up.finish().assert_nothing_is_left()
