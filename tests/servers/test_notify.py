"""`--notify`, and the flow that looks for drift."""

import json
import re
from pathlib import Path

import pytest
import requests
from apprise import NotifyBase
from support.data import tickets, with_shuffled_labels, write_csv
from support.mail import mail_server
from support.processes import FAST, free_port, wait_for
from support.runs import train

from chunkwise.cli.main import main
from chunkwise.flows import notifications
from chunkwise.pipeline import HeldError, InputError
from chunkwise.pipeline.core.errors import without_quotes
from chunkwise.pipeline.data.fetch import retries


def test_held_failed_and_drifted_runs_are_reported_once_and_others_not(
    prefect, train_command, source, web, run, scheduler, capsys
):
    hook = ("--notify", web.url("/hush"))
    train_command(source, *hook)
    assert re.fullmatch(r"tickets-train-\d{4}-\d\d-\d\d-\d{4}", prefect.latest_run()["name"])
    run("drift", "tickets", write_csv(Path("usual.csv"), tickets(200, seed=1)), *hook)
    assert web.posted == []

    noise = write_csv(Path("noise.csv"), with_shuffled_labels(tickets(600)))
    held = train_command(noise, "--name", "tickets", *hook, status=3)
    assert "#0x" not in json.dumps([prefect.latest_run(), prefect.post("artifacts/filter")])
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
        ("tickets", "held"),
        ("missing", "failed"),
        ("one", "failed"),
        ("tickets", "drifted"),
    ]
    assert held["reason"].partition("'")[0] in posted[0]["text"] and "only one label" in posted[2]["body"]
    assert "#0x" in str(held["findings"]) and re.search("#0x|same|carrot", "".join(web.posted)) is None
    assert posted[3]["text"].endswith(f"{prefect.api.removesuffix('api')}runs/flow-run/{last['id']}")
    statuses = {each["name"]: each for each in json.loads(run("status", "--json"))["models"]}
    assert statuses["one"]["last_run"]["reason"].startswith("one.csv")
    assert statuses["tickets"]["last_run"]["reason"] == held["reason"]
    assert statuses["tickets"]["last_drift_run"]["outcome"] == "drifted"


def test_a_schedule_keeps_its_url_in_a_block_and_its_crashes_are_reported(
    prefect, registry, source, web, run
):
    train(source, name="watched")
    run("drift", "watched", source, "--cron", "0 7 1 1 *", "--pool", "idle", "--notify", web.url("/hush"))
    deployment = prefect.get("deployments/name/chunkwise-drift/watch-watched")
    assert "hush" not in json.dumps(deployment)
    notifications.notify(deployment["parameters"]["notify"], "watched", "drifted", "Much has changed.")
    assert json.loads(web.posted.pop())["text"].startswith("chunkwise: watched drifted\nMuch has changed.")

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


def test_a_trial_alert_comes_before_the_schedule(prefect, source, web, run, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", [0])
    command = ("schedule", source, "--name", "tried", "--pool", "idle", "--try-notify")
    assert "needs --notify" in run(*command, status=2)
    assert "did not take" in run(*command, "--notify", f"http://127.0.0.1:{free_port()}/hush", status=1)
    assert "has no schedule" in run("unschedule", "tried", status=2)
    run(*command, "--notify", web.url("/hush"))
    assert [json.loads(each)["outcome"] for each in web.posted] == ["trial"]
    run("unschedule", "tried")


DISCORD = f"123456789012345678/{'a' * 68}"
TEAMS = "https://prod-1.westus.logic.azure.com:443/workflows/abc1/triggers/manual/paths/invoke?api-version=1&sig=a-b"


@pytest.mark.parametrize(
    ("url", "place", "form", "most"),
    [
        (f"https://discord.com/api/webhooks/{DISCORD}", f"/api/webhooks/{DISCORD}", '"content"', 2000),
        (f"discord://{DISCORD}", f"/api/webhooks/{DISCORD}", '"content"', 2000),
        (TEAMS, "/workflows/abc1/", "AdaptiveCard", 1000),
        ("https://hooks.slack.com/services/T0000/B0000/XXXX", "/services/T0000/B0000/XXXX", '"text"', 35000),
    ],
)
def test_each_service_gets_its_own_form_within_its_limit(web, monkeypatch, url, place, form, most):
    send = requests.Session.send

    def to_our_server(session, request, **options):
        assert place in request.url
        request.url = web.url("/")
        answer = send(session, request, **options)
        answer.status_code, answer._content = 200, b"ok"
        return answer

    monkeypatch.setattr(requests.Session, "send", to_our_server)
    monkeypatch.setattr(NotifyBase, "throttle", lambda *arguments, **options: None)
    notifications.notify(url, "tickets", "held", "§§§§ " * 1000)
    texts = [json.dumps(json.loads(each), ensure_ascii=False) for each in web.posted]
    assert texts and all(form in each and each.count("§") < most for each in texts)
    assert "status tickets" in texts[-1]


@pytest.mark.parametrize("text", ["plain", "it's", 'a "b" c', 'it\'s "so"', "back\\", "two\nlines", "'", '"'])
def test_nothing_that_a_message_quotes_is_sent(text):
    row = f"hush {text} hush"
    for quoted in (repr(row), json.dumps(row), repr(row.encode())):
        assert without_quotes(f"The champion's row {quoted} is odd.") == "The champion's row '…' is odd."
        assert without_quotes(f"Row {quoted[:-2]}") == "Row '…'"


def test_the_error_of_a_held_run_quotes_no_row_because_prefect_logs_it():
    assert str(HeldError({"reason": 'It ends with "hush".'})) == "It ends with '…'."


def test_a_librarys_error_is_sent_by_its_name_alone(web):
    with pytest.raises(KeyError), notifications.notifying_of_failure(web.url("/hook"), "tickets"):
        raise KeyError(5550100)
    assert "KeyError" in web.posted[0] and "5550100" not in web.posted[0]
