"""`--notify`, and the flow that looks for drift."""

import json
import re
from pathlib import Path

import pytest
from support.data import tickets, with_shuffled_labels, write_csv
from support.mail import mail_server
from support.processes import FAST, free_port, wait_for
from support.runs import train

from chunkwise.cli.main import main
from chunkwise.flows import notifications
from chunkwise.pipeline import InputError
from chunkwise.pipeline.fetch import retries


def test_held_failed_and_drifted_runs_are_reported_once_and_others_not(
    prefect, train_command, source, web, run, scheduler, capsys
):
    hook = ("--notify", web.url("/hush"))
    train_command(source, *hook)
    assert re.fullmatch(r"tickets-train-\d{4}-\d\d-\d\d-\d{4}", prefect.latest_run()["name"])
    run("drift", "tickets", write_csv(Path("usual.csv"), tickets(200, seed=1)), *hook)
    assert web.posted == []

    held = train_command(write_csv(Path("noise.csv"), with_shuffled_labels(tickets(600))), *hook, status=3)
    run("train", "missing.csv", *hook, status=2)
    one_label = write_csv(Path("one.csv"), [(text, "same") for text, _ in tickets(100)])
    run("train", one_label, "--scheduler", scheduler, *FAST, *hook, status=2)
    foreign = write_csv(Path("foreign.csv"), tickets(200, topics={"soup": "leek carrot broth"}))
    assert main(["drift", "tickets", str(foreign), "--json", *hook]) == 3
    assert json.loads(capsys.readouterr().out)["drifted"]
    last = prefect.latest_run()
    assert (last["state"]["name"], last["name"].startswith("tickets-drift-")) == ("Drifted", True)
    assert "hush" not in json.dumps(last) + prefect.logs(last)

    posted = list(map(json.loads, web.posted))
    assert [(each["name"], each["outcome"]) for each in posted] == [
        ("noise", "held"),
        ("missing", "failed"),
        ("one", "failed"),
        ("tickets", "drifted"),
    ]
    assert held["reason"] in posted[0]["text"] and "only one label" in posted[2]["body"]
    statuses = {each["name"]: each for each in json.loads(run("status", "--json"))["models"]}
    assert statuses["one"]["last_run"]["reason"].startswith("one.csv")
    assert statuses["tickets"]["last_drift_run"]["outcome"] == "drifted"


def test_a_schedule_keeps_its_url_in_a_block_and_its_crashes_are_reported(
    prefect, registry, source, web, run
):
    train(source, name="watched")
    run("drift", "watched", source, "--cron", "0 7 1 1 *", "--pool", "idle", "--notify", web.url("/hush"))
    deployment = prefect.get("deployments/name/chunkwise-drift/watch-watched")
    assert "hush" not in json.dumps(deployment)
    notifications.notify(deployment["parameters"]["notify"], "watched", "drifted", "Much has changed.")
    assert json.loads(web.posted.pop())["text"] == "chunkwise: watched drifted\nMuch has changed."

    doomed = prefect.start_run("watch-watched", "drift")
    prefect.post(
        f"flow_runs/{doomed['id']}/set_state", state={"type": "CRASHED", "message": "Killed."}, force=True
    )
    assert "The run crashed. Killed." in wait_for(lambda: web.posted, 60)[0]
    [status] = json.loads(run("status", "watched", "--json"))["models"]
    assert status["waiting"] == ["The last look for drift crashed."]
    assert (status["next_run"], status["next_drift_run"]["due"][4:]) == (None, "-01-01T07:00:00Z")

    assert "has no schedule" in run("unschedule", "watched", status=2)
    run("unschedule", "watched", "--drift")
    assert not prefect.post("automations/filter")
    with pytest.raises(InputError):
        notifications.block_for(deployment["parameters"]["notify"])


def test_mail_and_slack():
    with mail_server() as (port, messages):
        url = f"mailto://127.0.0.1:{port}?from=ours@example.org&to=you@example.org"
        notifications.notify(url, "tickets", "held", "Row 3 is <b>odd</b>.")
    assert (messages[0]["Subject"], messages[0]["To"]) == ("chunkwise: tickets held", "you@example.org")
    assert "Row 3 is ‹b›odd‹/b›." in messages[0].get_body().get_content()
    slack = notifications.block_for("https://hooks.slack.com/services/T0000/B0000/XXXX")
    assert slack.get_block_type_slug() == "slack-webhook"


def test_a_wrong_url_is_refused_and_a_silent_one_only_warns(source, run, logged, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", [0])
    notifications.notify(f"http://127.0.0.1:{free_port()}/hush", "tickets", "held", "Why.")
    assert (logged.text.count("Trying again"), "Nobody was notified" in logged.text) == (3, True)
    assert "hush" not in logged.text
    assert "--notify must be a URL" in run("train", source, "--notify", "you@example.org", status=2)
    with pytest.raises(InputError, match="pigeon://… is not understood"):
        notifications.block_for("pigeon://user:hush@loft")
