"""The servers of `chunkwise up`: the tutorial on them, their owner's browser and tools, and a stranger."""

import json
import re
import shlex
import shutil
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from prefect.events.worker import EventsWorker
from prefect.settings import temporary_settings
from support.browser import DESKTOP, PHONE, chromium, press, set_width
from support.data import tickets, write_csv
from support.prefect_record import PrefectRecord
from support.processes import BIN, FAST, Program, chunkwise, start_training, wait_for
from support.runs import train
from support.stranger import assert_kept_out

from chunkwise.cli.main import main
from chunkwise.flows.stack.address import running_stack

on_the_stack = pytest.mark.xdist_group("stack")


@pytest.fixture(scope="module")
def open_folder():
    """pytest's own folders are private, which would hide a home that is not."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="module")
def running_up(open_folder, empty_prefect_folder, empty_registry):
    """Its home is as open as an earlier release left it."""
    home = open_folder / "stack"
    shutil.copytree(empty_prefect_folder, home / "prefect")
    (home / "mlflow").mkdir()
    shutil.copy(empty_registry, home / "mlflow")
    for folder in (home, *home.iterdir()):
        folder.chmod(0o755)
    with chunkwise("up", "--workers", 1, CHUNKWISE_HOME=home) as up:
        up.wait_for_log("The stack is up")
        # It is made now, so that the other tests fill the wait for its minute.
        soon, source = (
            datetime.now(UTC) + timedelta(seconds=75),
            write_csv(open_folder / "clock.csv", tickets(300)),
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CHUNKWISE_HOME", str(home))
            assert main(["schedule", str(source), *FAST, "--cron", f"{soon.minute} {soon.hour} * * *"]) == 0
        yield up
        wait_for(lambda: not up.members("prefect.engine"))
        assert up.listening_hosts() == {"127.0.0.1"}
        EventsWorker.drain_all()  # Otherwise this process would go on sending its events to that server.
        up.interrupt()
        up.finish().assert_nothing_is_left()


@pytest.fixture
def up(running_up, open_folder, home, monkeypatch):
    monkeypatch.setenv("CHUNKWISE_HOME", str(open_folder / "stack"))
    return running_up


@pytest.fixture
def commands(pytestconfig):
    tutorial = (pytestconfig.rootpath / "docs/tutorial.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", tutorial, re.DOTALL)
    lines = [shlex.split(line) for block in blocks for line in block.splitlines()]
    assert {line[0] for line in lines} == {"chunkwise"}
    return [line[1:] for line in lines]


@on_the_stack
def test_the_tutorial_leads_from_an_export_to_a_scheduled_model(commands, up, run):
    commands.remove(["up"])  # It starts first here, so that the two training runs use its servers too.
    *until_scheduled, unschedule = commands
    printed = "".join(run(*command) for command in until_scheduled)
    assert "packages/1: promoted" in printed and "packages/2: " in printed
    assert re.search(r"^asyncio\t[\d.]+\t\w+\t[\d.]+\tWait until", printed, re.MULTILINE)
    assert Path("labelled.csv").read_text().startswith("text,input_label,label,probability,version")

    prefect = PrefectRecord.of_the_stack()
    deployments = {each["name"]: each for each in prefect.post("deployments/filter")}
    assert set(deployments) == {
        "nightly",
        "on-demand",
        "batch",
        "traffic",
        "retrain-packages",
        "retrain-clock",
    }
    expected = {
        "source": str(Path("export").absolute()),
        "name": "packages",
        "effort": "fast",
        "vectors": "corpus",
    }
    assert deployments["retrain-packages"]["parameters"] == expected
    assert deployments["retrain-packages"]["schedules"][0]["schedule"]["cron"] == "0 3 * * *"

    made = json.loads(run(*until_scheduled[-1], "--timezone", "Asia/Tokyo", "--json"))
    assert [each[10:] for each in made.pop("next_runs")] == ["T18:00:00Z"] * 3
    assert made == {
        "name": "packages",
        "deployment": "chunkwise-train/retrain-packages",
        "cron": "0 3 * * *",
        "timezone": "Asia/Tokyo",
    }
    assert main(unschedule) == 0
    assert len(prefect.post("deployments/filter")) == 5


@on_the_stack
def test_the_printed_link_logs_a_browser_in_to_every_page(up, source):
    train(source)
    printed = dict(re.findall(r"(.+?)  +(http\S+)", up.stdout))
    assert list(printed) == ["Front page", "Prefect UI", "Dask dashboard", "MLflow UI"]
    with chromium() as browser:

        def wait_for_text(text):
            page = "return document.body?.innerText ?? ''"
            wait_for(lambda: text in browser.execute_script(page), 90, lambda: browser.execute_script(page))

        browser.get(printed["Front page"].partition("?")[0])
        wait_for_text("`chunkwise access` prints")
        browser.get(printed["Front page"])
        assert "token" not in browser.current_url
        links = [each.get_attribute("href") for each in browser.find_elements("css selector", "header a")]
        assert links == list(printed.values())[1:]
        browser.find_element("css selector", "a[href='/reports/tickets/1']").click()
        wait_for_text("tickets/1")

        browser.get(printed["Prefect UI"].replace("/?", "/deployments?"))
        wait_for_text("on-demand")
        browser.get(printed["Dask dashboard"])
        wait_for(lambda: browser.execute_script("return window.Bokeh?.documents.length"), 90)
        browser.get(printed["MLflow UI"] + "#/models")
        wait_for_text("tickets")


@on_the_stack
@pytest.mark.parametrize("width", [PHONE, pytest.param(DESKTOP, marks=pytest.mark.soak)])
def test_a_button_runs_the_schedule_now(up, source, run, width):
    name = f"pressed-{width}"
    run("schedule", source, "--name", name, *FAST, "--cron", "0 3 1 1 *")
    with chromium() as browser:
        set_width(browser, width)
        browser.get(running_stack().addresses.front_page)
        assert press(browser, f"#{name} [name=run]") == f"A run of {name} is starting."
        assert not browser.find_element("css selector", f"#{name} [name=run]").is_enabled()
    wait_for(lambda: "version 1, promoted" in run("status", name) or time.sleep(2), 240)
    run("unschedule", name)


@on_the_stack
def test_one_command_prints_what_prefect_and_dask_need(up, run):
    Path("client.py").write_text("from distributed import Client\nprint(Client().submit(abs, -42).result())")
    script = f'eval "$({BIN}/chunkwise access)" && prefect deployment ls --output json && python client.py'
    with Program(shutil.which("sh"), "-c", script) as shell:
        assert "on-demand" in shell.finish().stdout and shell.stdout.endswith("42\n")
    link = json.loads(run("access", "--json"))["dask_dashboard"]
    address, token = link.split("/status?token=")
    bearer = {"Authorization": f"Bearer {token}"}
    assert httpx.get(f"{address}/json/counts.json", headers=bearer, timeout=60).json()["workers"] == 1
    assert (
        httpx.get(f"{address}/status", headers=bearer | {"Origin": "http://localhost:1"}).status_code == 403
    )
    assert (
        httpx.get(running_stack().addresses.front_page.partition("?")[0], headers=bearer).status_code == 401
    )


@on_the_stack
def test_a_command_finds_the_secrets_when_it_is_told_only_the_addresses(up, source, capsys):
    addresses = running_stack().addresses
    with temporary_settings({"api.url": addresses.prefect_api.replace("127.0.0.1", "localhost")}):
        flags = ("--name", "told", *FAST, "--scheduler", addresses.scheduler)
        assert main(list(map(str, ("train", source, *flags)))) == 0
    log = capsys.readouterr().err
    assert "Prefect UI" in log and addresses.prefect_ui not in log


@on_the_stack
def test_a_stranger_gets_nothing_from_up(up, source, open_folder):
    train(source)
    assert up.output_file.stat().st_mode & 0o077 == 0
    assert_kept_out(up, open_folder / "stack", shows_prefects_ui=True)


@on_the_stack
def test_the_clock_fires_a_schedule(up, run, open_folder):
    prefect = PrefectRecord.of_the_stack()
    [fired] = wait_for(lambda: [each for each in prefect.runs_of("retrain-clock") if each["run_count"]])
    assert fired["auto_scheduled"] and "clock/1 promoted" in prefect.ended(fired)["message"]
    dashboard = running_stack().addresses.dask_dashboard
    assert dashboard in (open_folder / "stack/logs/prefect-worker.log").read_text()
    wait_for(lambda: "Epoch 1" in prefect.logs(fired))
    assert "token=" not in prefect.logs(fired)
    assert json.loads(run("status", "clock", "--json"))["models"][0]["waiting"] == []


def test_a_stranger_gets_nothing_from_a_plain_train(
    registry, prefect_database, home, open_folder, source, web, run, monkeypatch
):
    monkeypatch.setenv("CHUNKWISE_HOME", str(home := shutil.copytree(home, open_folder / "plain")))
    assert "chunkwise up" in run("access", status=2)
    train(source)
    web.may_answer.clear()
    with start_training(web.serve("/tickets.csv", source.read_bytes()), "--workers", 1) as command:
        wait_for(lambda: web.requests and len(command.listening_ports()) >= 6)
        assert_kept_out(command, home)
        web.may_answer.set()
        assert command.result()["name"] == "tickets"
