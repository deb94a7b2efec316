"""`chunkwise up` and `chunkwise status`, as a person sees them in the morning."""

import json
from pathlib import Path

import httpx
import pytest
from support.browser import chromium
from support.data import relabelled, tickets, write_csv
from support.prefect_record import PrefectRecord
from support.processes import FAST, chunkwise, free_port, wait_for
from support.runs import train

from chunkwise.cli.main import main
from chunkwise.pipeline import drift

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.soak
def test_the_front_page_empty_full_and_narrow(registry, prefect_database, source, web, run):
    with chunkwise("up", "--json", "--port", 0, "--workers", 1) as up, chromium() as browser:

        def texts(selector):
            return [element.text for element in browser.find_elements("css selector", selector)]

        up.wait_for_log("The stack is up")
        addresses = json.loads(up.stdout)
        prefect, page = PrefectRecord.of_the_stack(), addresses["front_page"]
        assert {len(each["schedules"]) for each in prefect.post("deployments/filter")} == {0}
        assert up.listening_hosts() == {"127.0.0.1"}
        assert not any("sqlalchemy" in each.path for each in up.member("mlflow_ui").memory_maps())
        browser.get(page)
        assert texts(".verdict")[0].startswith("No models yet.")
        links = {
            each.text: each.get_attribute("href")
            for each in browser.find_elements("css selector", "header a")
        }
        assert list(links) == ["Prefect", "Dask", "MLflow"]

        doomed = write_csv(Path("gone.csv"), tickets(100))
        run("schedule", doomed, "--cron", "0 3 1 1 *", *FAST, "--notify", web.url("/hook"))
        doomed.unlink()
        failing = prefect.start_run("retrain-gone")
        train(source)
        train(write_csv(Path("more.csv"), tickets(700)), tolerance=1)
        held = train(write_csv(Path("broken.csv"), relabelled(tickets(800), {"login": MARKUP})))
        assert (held["outcome"], MARKUP in str(held["findings"])) == ("held", True)
        train(source, name="calm-" + "x" * 90)
        assert prefect.ended(failing)["type"] == "FAILED"
        assert [json.loads(each)["outcome"] for each in web.posted] == ["failed"]

        browser.get(page)
        browser.find_element("css selector", ".hold summary").click()
        gone, ours, calm = texts("section")
        assert (browser.title, texts(".verdict")) == ("(2) chunkwise", ["2 models wait for you."])
        assert "The last training run failed." in gone and "gone.csv" in gone and "-01-01 " in gone
        assert "Version 2: accuracy" in ours and "Version 3 was held" in ours and MARKUP in ours
        assert "version 1, promoted" in calm
        assert (len(texts("section:nth-of-type(2) figure circle")), texts("img")) == (3, [])
        size = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 320
        assert browser.get_log("browser") == []
        browser.find_element("link text", "Version 3").click()
        assert wait_for(lambda: texts("h1") == ["tickets/3"])

        assert httpx.get(page, headers={"Host": "example.org"}).status_code == 400
        with httpx.Client(follow_redirects=True, timeout=120) as client:
            assert {client.get(link).status_code for link in (page, *links.values())} == {200}
            assert client.get(httpx.URL(page).join("/reports/tickets/9")).status_code == 404
            found = client.get(
                httpx.URL(links["MLflow"]).join("/api/2.0/mlflow/registered-models/get?name=tickets")
            )
        assert found.json()["registered_model"]["aliases"] == [{"alias": "champion", "version": "2"}]
        up.interrupt()
        up.finish().assert_nothing_is_left()
    assert "because `chunkwise up` is not running" in run("status", "gone")


def test_what_waits_for_a_person_until_it_is_dealt_with(registry, source, run, home, capsys):
    def waiting():
        return " ".join(json.loads(run("status", "tickets", "--json"))["models"][0]["waiting"])

    assert "No models yet" in run("status")
    assert "no model named" in run("status", "tickets", status=2)
    train(source, promote=False)
    assert "models promote tickets/1" in waiting()
    run("models", "promote", "tickets/1")
    assert waiting() == ""
    assert train(write_csv(Path("few.csv"), tickets(200)))["outcome"] == "held"
    assert "was held" in waiting() and "version 2, held" in run("status")
    run("models", "promote", "tickets/2")
    foreign = write_csv(Path("foreign.csv"), tickets(100, topics={"soup": "leek carrot broth"}))
    assert (drift("tickets", foreign)["drifted"], waiting()) == (True, "")
    assert main(["drift", "tickets", str(foreign)]) == 3
    capsys.readouterr()
    assert "foreign.csv has drifted" in waiting()
    run("drift", "tickets", write_csv(Path("usual.csv"), tickets(100, seed=1)))
    assert (waiting(), (home / "prefect").exists()) == ("", False)
    run("train", "vanished.csv", "--name", "tickets", status=2)
    assert (waiting(), "vanished.csv" in run("status")) == ("The last training run failed.", True)
    train(source, seed=1, tolerance=1, promote=False, accept_data_change=True)
    assert waiting().startswith("tickets/3 has passed")


def test_status_shows_the_registry_while_prefect_is_away(registry, source, run):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    train(source)
    with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"}):
        status = json.loads(run("status", "--json"))
    assert status["models"][0]["champion"]["version"] == 1
    assert "No Prefect server answers" in status["warnings"][0]
