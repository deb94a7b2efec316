"""Live accuracy, its fall, and a shadow."""

import csv
import json
import random
import re
import threading
import time
from pathlib import Path

import httpx
import pytest
from support.data import relabelled, tickets, write_csv
from support.encoders import things
from support.processes import wait_for
from support.runs import DEFAULTS, train
from support.serving import answers_to, play, send_labels

from chunkwise.flows.stack.front_page import serving_front_page
from chunkwise.pipeline import evaluate, load_model
from chunkwise.pipeline.data.traffic.feedback import Feedback
from chunkwise.pipeline.monitor.live import Labelled
from chunkwise.pipeline.monitor.live_fall import fall_among
from chunkwise.pipeline.serving import shadow

HARD = tickets(3000, seed=1, noise=0.35)


@pytest.fixture
def champion(registry):
    train(write_csv(Path("tickets.csv"), tickets(1500, noise=0.35)))
    return "tickets"


def test_a_fair_sample_gives_the_accuracy_everywhere(champion, serve, run):
    client = serve(champion, log="log")
    pairs = play(client, HARD, wrong=0, right=0)
    truth = sum(answer["label"] == label for answer, label in pairs) / len(pairs)
    total = evaluate("tickets/1", "log")["total"]
    assert (total["basis"], total["accuracy"]) == ("no_labels", None)
    assert total["estimate"] == pytest.approx(truth, abs=0.05) and "an estimate is" in run("status")

    send_labels(client, pairs[::10])
    for path in Path("log").glob("*.jsonl"):  # Their counts stay.
        path.unlink()
    result = evaluate("tickets/1", "log")
    assert (result["rows"], result["total"]["labelled_share"], len(result["days"])) == (300, 0.1, 1)
    assert result["intervals"]["accuracy"]["low"] < truth < result["intervals"]["accuracy"]["high"]
    shown = f"accuracy {result['accuracy']:.1%} ("
    assert shown in run("status") and shown in run("evaluate", "tickets", "log")
    with serving_front_page() as link, httpx.Client(follow_redirects=True, timeout=60) as browser:
        assert f"<p>version 1: {shown}" in browser.get(link).text
    for day in ("all", result["days"][0]["day"]):
        assert (
            f'chunkwise_live_accuracy{{day="{day}",version="1"}} {result["accuracy"]}'
            in client.get("/metrics").text
        )


@pytest.mark.parametrize(("right", "basis"), [(0, "only_corrections"), (0.1, "uneven")])
def test_feedback_that_prefers_wrong_answers_gives_no_accuracy(champion, serve, run, right, basis):
    play(client := serve(champion, log="log"), HARD, wrong=0.5, right=right)
    result = evaluate("tickets", "log")
    assert (result["accuracy"], result["days"][0]["basis"], result["fall"]) == (None, basis, None)
    assert "no accuracy, as" in run("status")
    assert "chunkwise_live_accuracy{" not in client.get("/metrics").text


def answers(seed, *stretches):
    """Each stretch has its rows, its accuracy, and the shares of wrong and right answers that get a label."""
    chance, found, number = random.Random(seed), [], 0
    for rows, accuracy, of_wrong, of_right in stretches:
        for _ in range(rows):
            is_right, number = chance.random() < accuracy, number + 1
            if chance.random() < (of_right if is_right else of_wrong):
                row = {"logged_at": "2027-01-01T00:00:00+00:00", "answered_by": "tickets/1"}
                found.append(
                    Labelled(Feedback(f"2027-01-01-a-{number}", [], time.time(), row), "", 1, is_right)
                )
    return found


@pytest.mark.parametrize(
    ("before", "after", "falls"),
    [
        ((0.9, 0.2, 0.2), (0.7, 0.2, 0.2), True),
        ((0.9, 0.5, 0.1), (0.7, 0.5, 0.1), True),
        ((0.9, 0.5, 0), (0.7, 0.5, 0), True),
        ((0.9, 0.2, 0.2), (0.9, 0.2, 0.2), False),
        ((0.9, 0.5, 0), (0.9, 0.5, 0), False),
        ((0.9, 0.5, 0.5), (0.9, 0.5, 0), False),  # The confirmations are still to come.
        ((0.9, 0.1, 0.1), (0.9, 1, 1), False),  # Someone has checked every row.
    ],
)
def test_a_fall_is_told_from_chance_and_from_other_habits(before, after, falls):
    found = [bool(fall_among(answers(seed, (4000, *before), (1500, *after)))) for seed in range(10)]
    assert found == [falls] * 10


def shadowed_rows(client):
    return sum(map(float, re.findall(r"shadow_rows_total{.* (\S+)", client.get("/metrics").text)))


def test_a_shadow_answers_afterwards_and_is_compared(champion, serve, run):
    swapped = relabelled(tickets(600), {"login": "repair", "repair": "login"})
    train(write_csv(Path("swapped.csv"), swapped))
    client, rows = serve(champion, log="log", shadow="tickets/2"), tickets(100, seed=2, noise=0)
    pairs = play(client, rows, wrong=0.5, right=0.5)
    wait_for(lambda: shadowed_rows(client) == 100)
    theirs = load_model("tickets/2").predict([text for text, _ in rows])
    differing = {
        answer["text"] for (answer, _), own in zip(pairs, theirs, strict=True) if answer["label"] != own
    }

    printed = run("evaluate", "tickets", "log", "--against", "tickets/2", "--disagreements", "rows.csv")
    assert f"disagrees on {len(differing)} of 100 rows" in printed
    written = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert {row["text"] for row in written} == differing != set()
    [scores] = evaluate("tickets", "log")["shadows"]
    assert (scores["served_right"], scores["shadow_right"]) == (sum(bool(row["label"]) for row in written), 0)
    assert "no answers of tickets/2" in run("evaluate", "tickets/2", "log", status=2)
    assert "--shadow needs --log" in run("serve", "tickets", "--shadow", "tickets/2", status=2)


def test_a_shadow_with_the_default_encoder_knows_words_that_the_served_model_never_saw(
    registry, encoder, serve
):
    few, unseen = write_csv(Path("few.csv"), things()), things(1)
    train(few)
    assert train(few, promote=False, **DEFAULTS)["encoder"] == encoder.name
    play(client := serve("tickets/1", log="log", shadow="tickets/2"), unseen, wrong=1, right=1)
    wait_for(lambda: shadowed_rows(client) == len(unseen))
    [scores] = evaluate("tickets/1", "log")["shadows"]
    assert scores["shadow_right"] > scores["served_right"] + 3


def test_a_slow_or_broken_shadow_costs_no_answer(champion, source, serve, monkeypatch):
    train(write_csv(Path("other.csv"), tickets(600, seed=5)), promote=False)
    may_end = threading.Event()

    def hang_then_fail(*_):
        may_end.wait(60)
        raise MemoryError

    monkeypatch.setattr(shadow.Shadow, "_answer", hang_then_fail)
    monkeypatch.setattr(shadow, "MOST_ROWS", 10)
    client = serve(champion, log="log", shadow="tickets/2")
    assert [len(answers_to(client, "abcde")) for _ in range(10)] == [5] * 10
    assert re.search(r'shadow_rows_total{outcome="dropped"} [34]\d', client.get("/metrics").text)
    may_end.set()
    wait_for(lambda: json.dumps(client.get("/health").json()).count("The shadow does not answer"), 30)
