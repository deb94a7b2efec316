"""`POST /feedback`, `chunkwise feedback`, and the log that keeps both."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from support.data import tagged, tickets, with_joined_labels, write_csv
from support.processes import chunkwise, wait_for
from support.runs import train
from support.serving import answers_to, send_labels

from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.traffic.feedback import read_feedback
from chunkwise.pipeline.data.traffic.log_folder import LogFolder

TEXTS = [text for text, _ in tickets(30, seed=1)]


def stored():
    return {each.row["text"] if each.row else None: each.labels for each in read_feedback(LogFolder("log"))}


def test_the_latest_label_wins_on_any_worker_and_outlasts_the_log(champion, serve):
    one, other = serve(champion, log="log"), serve(champion, log="log")
    a, b, c, d = [*answers_to(one, "ab"), *answers_to(other, "cd")]
    assert len({each["prediction_id"] for each in (a, b, c, d)}) == 4
    stray = {"prediction_id": "../../secret"}
    receipt = send_labels(
        other, [(a, "repair"), (b, " LOGIN "), (c, "vouchers"), (d, "login"), (stray, "login")]
    )
    assert receipt == {"accepted": 5, "unmatched": ["../../secret"], "new_labels": ["vouchers"]}
    for path in Path("log").glob("*.jsonl"):
        path.unlink()
    send_labels(one, [(a, "billing"), (d, None)])
    assert stored() == {"a": ["billing"], "b": ["login"], "c": ["vouchers"], None: ["login"]}
    assert 'chunkwise_feedback_total{matched="false"} 1.0' in other.get("/metrics").text
    [later] = answers_to(one, ["a new file"])
    assert send_labels(other, [(later, "login")])["unmatched"] == []


def test_every_row_is_found_by_its_id_in_an_edited_or_cut_file(champion, serve):
    client, chance = serve(champion, log="log"), random.Random(0)
    answers = answers_to(client, [f"{number}\n" + "é" * chance.randrange(300) for number in range(200)])
    [path] = Path("log").glob("*.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[1:70] + lines[75:])[:-20])
    found = [LogFolder("log").row_of(each["prediction_id"]) for each in answers]
    assert [at for at, row in enumerate(found) if not row] == [0, *range(70, 75), 199]
    assert all(row["text"] == answer["text"] for row, answer in zip(found, answers, strict=True) if row)


def test_feedback_that_comes_before_its_row_is_matched_later(champion, serve):
    [answer] = answers_to(serve(champion, log="elsewhere"), ["far away"])
    assert send_labels(serve(champion, log="log"), [(answer, "login")])["unmatched"]
    shutil.copytree("elsewhere", "log", dirs_exist_ok=True)
    assert stored() == {"far away": ["login"]}


def test_bad_feedback_is_refused_whole(champion, serve):
    assert serve(champion).post("/feedback", json={"feedback": []}).status_code == 404
    assert "prediction_id" not in answers_to(serve(champion), ["a"])[0]
    client = serve(champion, log="log", token="secret")
    assert client.post("/feedback", json={"feedback": []}).status_code == 401
    client.headers["Authorization"] = "Bearer secret"
    good = {"prediction_id": answers_to(client, ["a"])[0]["prediction_id"], "label": "login"}
    for entries, status, words in (
        ([good, {"prediction_id": "x"}], 400, "feedback[1] must have one of"),
        ([good, good | {"label": " "}], 400, "feedback[1]: a label must have 1 to"),
        ([good, good | {"label": "billing|login"}], 400, "gives one label a row"),
        ([good, good | {"lable": "x"}], 400, "lable"),
        ([good] * 10_001, 413, "may have 10,000"),
    ):
        answer = client.post("/feedback", json={"feedback": entries})
        assert (answer.status_code, words in answer.json()["message"]) == (status, True)
    Path("log/.feedback").rmdir()
    Path("log/.feedback").touch()
    assert client.post("/feedback", json={"feedback": [good]}).status_code == 503
    assert stored() == {}


def test_a_file_of_ids_is_added_once_and_a_newer_format_is_refused(champion, serve, run):
    ids = [each["prediction_id"] for each in answers_to(serve(champion, log="log"), "abc")]
    Path("late.csv").write_text(
        f"Closed tickets\n\nPrediction ID;Queue\n{ids[0]};Login\n{ids[1]};\n;\nold;repair\n"
    )
    added = json.loads(run("feedback", champion, "log", "late.csv", "--json"))
    assert (added["accepted"], added["unmatched"], stored()["a"]) == (2, ["old"], ["login"])
    grown = write_csv(Path("late.csv"), [(ids[0], "login"), (ids[2], "billing")], ("prediction_id", "label"))
    assert run("feedback", champion, "log", grown).startswith("Added 1 ")
    assert "needs the columns" in run("feedback", champion, "log", "tickets.csv", status=2)
    assert "is no log" in run("feedback", champion, ".", grown, status=2)
    path = next(Path("log/.feedback").iterdir())
    path.write_text('{"format_version": 2, "other": "fields"}\n')
    with pytest.raises(InputError, match="newer release"):
        stored()


def test_a_row_may_get_several_labels(registry, serve, run):
    source = write_csv(Path("tags.csv"), with_joined_labels(tagged(300)))
    train(source, multi_label=True)
    client = serve("tickets", log="log")
    a, b, c = answers_to(client, ["invoice parcel", "hello", "password"])
    entries = [
        {"prediction_id": a["prediction_id"], "labels": a["labels"][::-1]},
        {"prediction_id": b["prediction_id"], "label": []},
    ]
    client.post("/feedback", json={"feedback": entries}).raise_for_status()
    run(
        "feedback",
        "tickets",
        "log",
        write_csv(Path("late.csv"), [(c["prediction_id"], "repair;billing")], ("prediction_id", "label")),
    )
    assert stored() == {"invoice parcel": sorted(a["labels"]), "hello": [], "password": ["billing", "repair"]}
    total = json.loads(run("evaluate", "tickets", "log", "--json"))["total"]
    assert (total["corrected"], total["estimate"]) == (1 + bool(b["labels"]), None)
    assert train(source, multi_label=True, feedback="log")["feedback"] == {"rows": 3, "unmatched": 0}


def test_a_kill_loses_no_confirmed_feedback(champion):
    confirmed = []

    def keep_sending(url):
        with suppress(httpx.TransportError), httpx.Client(base_url=url) as client:
            while True:
                answers = answers_to(client, TEXTS)
                assert send_labels(client, [(each, "login") for each in answers])["unmatched"] == []
                confirmed.extend(each["prediction_id"] for each in answers)

    for goal in (600, 1200):
        with (
            ThreadPoolExecutor() as pool,
            chunkwise("serve", champion, "--port", 0, "--log", "log", "--json") as server,
        ):
            server.wait_for_log('"url"')
            clients = [pool.submit(keep_sending, json.loads(server.stdout)["url"]) for _ in range(3)]
            wait_for(lambda goal=goal: len(confirmed) >= goal, 60)
        assert [each.result() for each in clients] == [None] * 3
    kept = {each.prediction_id for each in read_feedback(LogFolder("log")) if each.row}
    assert len(set(confirmed)) == len(confirmed) and kept >= set(confirmed)
