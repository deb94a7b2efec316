"""A schedule runs when it says, and one that does not run shows in `status` and in an alert."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from support.processes import FAST, wait_for

from chunkwise.flows import automations
from chunkwise.flows.cron import Cron
from chunkwise.flows.stack import run_history
from chunkwise.pipeline import InputError


@pytest.mark.parametrize(
    ("cron", "timezone", "message"),
    [
        ("0 0 3 * * *", "UTC", "needs five fields"),
        ("often", "UTC", "needs five fields"),
        ("0 3 30 2 *", "UTC", "never fires"),
        ("0 25 * * *", "UTC", "--cron '0 25 . . .' is not valid"),
        ("0 3 * * *", "Paris", "--timezone 'Paris' is not valid"),
    ],
)
def test_a_time_that_would_not_run_as_meant_is_refused(cron, timezone, message):
    with pytest.raises(InputError, match=message):
        Cron.checked(cron, timezone)


@pytest.mark.parametrize(
    ("cron", "hours"),
    [
        ("0 3-3 * * *", 24),
        ("0 03-3/2 * * *", 24),
        ("0 23/2 * * *", 24),
        ("0 3 * * Mon-MON", 168),
        ("0 3 * * mon-1", 168),
        ("0 3 * * 7-0", 168),
        ("0 3 * * 0-7", 24),
        ("0 3 1 1-JAN *", 366 * 24),
        ("0 1-11 * * *", 14),
        ("@daily", 24),
        ("*/30 * * * *", 0.5),
        ("0 3 * * 1-5", 72),
        ("* 0-23 * * 1-5", 72),
    ],
)
def test_the_longest_wait_between_two_runs(cron, hours):
    assert Cron.checked(cron, "UTC").longest_gap() == timedelta(hours=hours)


@pytest.fixture
def schedule(prefect, registry, source, run, request):
    """No worker serves its pool."""

    def schedule(*flags):
        run("schedule", source, "--name", "stuck", "--pool", "idle", *FAST, *flags)
        request.addfinalizer(lambda: run("unschedule", "stuck"))
        return prefect.get("deployments/name/chunkwise-train/retrain-stuck")

    return schedule


def move(prefect, flow_run, state, **fields):
    return prefect.post(f"flow_runs/{flow_run['id']}/set_state", state={"type": state, **fields})["state"][
        "type"
    ]


def test_status_shows_the_real_last_run_and_each_cause_of_missed_runs(prefect, schedule, run, monkeypatch):
    def status():
        return json.loads(run("status", "stuck", "--json"))["models"][0]

    deployment = schedule("--cron", "0 3 * * *")
    due = status()["next_run"]["due"]
    assert (due[10:], status()["waiting"]) == ("T03:00:00Z", [])
    real = begin_a_run(prefect)
    tonight = prefect.start_run(
        "retrain-stuck", state={"type": "SCHEDULED", "state_details": {"scheduled_time": due}}
    )
    assert move(prefect, tonight, "PENDING") == "CANCELLED"
    move(prefect, real, "FAILED", message="The export is gone.")
    found = status()
    assert (found["last_run"]["outcome"], found["last_run"]["flow_run_id"]) == ("failed", real["id"])
    assert (
        "has missed its runs since" in found["waiting"][1] and "Prefect cancels them" in found["waiting"][1]
    )
    assert prefect.get(f"v2/concurrency_limits/deployment:{deployment['id']}")["limit"] == 1  # as it advises

    prefect.request("DELETE", f"flow_runs/{tonight['id']}")
    monkeypatch.setattr(run_history, "_TIME_TO_START", -timedelta(days=1))  # A night has passed.
    assert status()["waiting"][1].endswith("Is a Prefect worker running?")
    prefect.request("POST", f"deployments/{deployment['id']}/pause_deployment")
    assert status()["waiting"][1].endswith("It is paused in Prefect.")


@pytest.fixture
def impatient(monkeypatch):
    """Prefect allows no shorter wait."""
    monkeypatch.setattr(Cron, "longest_gap", lambda self: timedelta())
    for name in ("LEAST_GRACE", "SILENT_FOR"):
        monkeypatch.setattr(automations, name, timedelta(seconds=10))


def begin_a_run(prefect):
    flow_run = prefect.start_run("retrain-stuck")
    assert [move(prefect, flow_run, state) for state in ("PENDING", "RUNNING")] == ["PENDING", "RUNNING"]
    return flow_run


def test_the_server_ends_a_lost_run_frees_its_slot_and_reports_the_missed_one(
    prefect, schedule, web, impatient
):
    deployment = schedule("--cron", "0 3 1 1 *", "--notify", web.url("/hook"))
    lost = begin_a_run(prefect)
    related = {
        "prefect.resource.id": f"prefect.deployment.{deployment['id']}",
        "prefect.resource.role": "deployment",
    }
    heartbeat = {
        "event": "prefect.flow-run.heartbeat",
        "id": lost["id"],
        "occurred": datetime.now(UTC).isoformat(),
        "resource": {"prefect.resource.id": f"prefect.flow-run.{lost['id']}"},
        "related": [related],
    }
    prefect.request("POST", "events", json=[heartbeat])
    wait_for(lambda: len(web.posted) == 2, 90, lambda: web.posted)
    subjects = sorted(json.loads(each)["subject"] for each in web.posted)
    assert subjects == ["chunkwise: stuck failed", "chunkwise: stuck missed a run"]
    assert all("\\nhttp://127.0.0.1:" in each for each in web.posted)
    assert prefect.ended(lost)["type"] == "CRASHED"
    move(prefect, begin_a_run(prefect), "COMPLETED")


@pytest.mark.parametrize("cause", ["in the way", pytest.param("no worker", marks=pytest.mark.soak)])
def test_a_missed_run_is_reported_without_waiting_for_the_longest_gap(
    prefect, schedule, web, monkeypatch, cause
):
    monkeypatch.setattr(automations, "_MOST_GRACE", timedelta(seconds=10))
    schedule("--cron", "0 3 1 1 *", "--notify", web.url("/hook"))
    for stoppages in (1, 2):
        going = begin_a_run(prefect)
        time.sleep(1)  # Prefect orders the signs by when it has noticed them.
        for _ in range(3):
            due = prefect.start_run("retrain-stuck")
            assert cause == "no worker" or move(prefect, due, "PENDING") == "CANCELLED"
        wait_for(lambda stoppages=stoppages: len(web.posted) >= stoppages, 90)
        move(prefect, going, "COMPLETED")
    assert [json.loads(each)["subject"] for each in web.posted] == ["chunkwise: stuck missed a run"] * 2


@pytest.mark.soak
def test_each_stoppage_is_reported_once_even_if_no_run_ever_began(prefect, schedule, web, impatient):
    schedule("--cron", "0 3 1 1 *", "--notify", web.url("/hook"))
    for stoppages in (1, 2):
        wait_for(lambda stoppages=stoppages: len(web.posted) == stoppages, 90)
        time.sleep(45)  # Several more runs are missed meanwhile.
        assert len(web.posted) == stoppages
        move(prefect, begin_a_run(prefect), "COMPLETED")
