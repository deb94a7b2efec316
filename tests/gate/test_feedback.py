"""`train --feedback`, and the gate on its rows."""

import base64
import random
from pathlib import Path

import pytest
from support.data import TOPICS, tickets, write_csv
from support.images import stripes, write_images
from support.runs import train
from support.serving import answers_to, play, send_labels, served
from support.tables import customers, saved

from chunkwise.pipeline import InputError, load_model

NOISE = 0.3
TRAFFIC = tickets(1500, seed=1, noise=NOISE)


@pytest.fixture(params=[300, 1200], ids=["a small source", "a source that tests alone"])
def source(request, registry):
    train(path := write_csv(Path("tickets.csv"), tickets(request.param, noise=NOISE)))
    return path


def test_corrections_are_learned_without_a_hold(source):
    before = train(source)
    with served("tickets", log="log") as client:
        pairs = play(client, TRAFFIC, wrong=0.5, right=0.1)
        send_labels(client, [({"prediction_id": "lost"}, "login")])
        send_labels(client, [(each, "billing") for each in answers_to(client, ["my refund"] * 200)])
    result = train(source, feedback="log")
    assert result["checks"] == [] and result["feedback"]["unmatched"] == 1
    assert 100 < result["feedback"]["rows"] < len(pairs) / 4  # The 200 copies count once.
    assert "1 ids of the feedback match no logged row" in str(result["warnings"])
    tests_alone = sum(before["rows"].values()) > 500
    assert (result["rows"]["test"] == before["rows"]["test"]) == tests_alone
    assert ("test scores are too low" in str(result["warnings"])) != tests_alone
    assert train(source, feedback="log")["outcome"] == "unchanged"


@pytest.mark.parametrize("flood", ["random", "one label", "swapped", "null"])
def test_a_flood_of_wrong_feedback_leaves_the_champion(source, flood):
    chance, swap = random.Random(0), {"login": "repair", "repair": "login"}
    wrong = {
        "random": lambda label: chance.choice(list(TOPICS)),
        "one label": lambda label: "billing",
        "swapped": lambda label: swap.get(label, label),
        "null": lambda label: "null",
    }[flood]
    with served("tickets", log="log") as client:
        pairs = play(client, [(text, wrong(label)) for text, label in TRAFFIC])
        result = train(source, feedback="log")
        assert (result["outcome"], load_model("tickets").version) == ("held", 1)
        assert ("unreal_labels" if flood == "null" else "feedback_disagrees") in result["checks"]
        send_labels(client, [(answer, None) for answer, _ in pairs])
    assert train(source, feedback="log")["outcome"] == "unchanged"


def test_a_new_label_is_learned_and_the_source_keeps_its_own(source):
    vouchers = tickets(60, seed=2, topics={"vouchers": "coupon voucher gift discount"})
    known = [(text, "login") for text, _ in tickets(30, noise=NOISE)]
    with served("tickets", log="log") as client:
        play(client, vouchers + known)
    result = train(source, feedback="log", tolerance=0.03)
    assert (result["outcome"], result["comparison"]["new_labels"]) == ("promoted", ["vouchers"])
    assert "30 rows of the feedback are in the source too" in str(result["warnings"])
    assert load_model("tickets").predict(["my gift voucher"]) == ["vouchers"]


def test_feedback_joins_a_source_with_ids_times_weights_and_slices(registry):
    rows = [(*row, at, 1.7e9 + 60 * at, 5, "ab"[at % 2]) for at, row in enumerate(tickets(700))]
    source = write_csv(Path("rows.csv"), rows, ("body", "queue", "id", "sent", "weight", "desk"))
    roles = {"id_column": "id", "time_column": "sent", "weight_column": "weight", "slice_column": "desk"}
    before = train(source, **roles)
    with served("tickets", log="log") as client:
        play(client, tickets(50, seed=1))
    result = train(source, feedback="log", **roles)
    assert (result["checks"], result["rows"]) == (
        [],
        before["rows"] | {"train": before["rows"]["train"] + 50},
    )
    assert train(source, feedback="log", max_data_age="1d", **roles)["checks"] == ["data_too_old"]


def test_feedback_on_a_table_and_on_images(registry):
    table, new = saved(customers(300)), customers(40, seed=1)
    images = write_images("images", stripes(120))
    paths = sorted(write_images("new", stripes(40, seed=1)).rglob("*.png"))
    bodies = [
        {"rows": new.drop(columns="Churn").astype(str).to_dict("records")},
        {"images": [base64.b64encode(each.read_bytes()).decode() for each in paths]},
    ]
    cases = [
        (table, {"name": "churn", "label_column": "Churn", "effort": "fast"}, list(new["Churn"])),
        (images, {"name": "stripes", "model": "mlp", "epochs": 3}, [each.parent.name for each in paths]),
    ]
    for (source, flags, labels), body in zip(cases, bodies, strict=True):
        train(source, **flags)
        with served(f"{flags['name']}/1", log="log") as client:
            send_labels(
                client, zip(client.post("/predict", json=body).json()["predictions"], labels, strict=True)
            )
        assert train(source, feedback="log", **flags)["feedback"] == {"rows": 40, "unmatched": 0}
    with pytest.raises(InputError, match="Give each model a log of its own"):
        train(table, feedback="log", name="third")


def test_corrections_that_are_only_exceptions_are_left_out(registry):
    source, new = saved(customers(2000)), customers(5000, seed=1)
    flags = {"label_column": "Churn", "effort": "fast"}
    before = train(source, **flags)
    with served("tickets", log="log") as client:
        body = {"rows": new.drop(columns="Churn").astype(str).to_dict("records")}
        pairs = zip(client.post("/predict", json=body).json()["predictions"], new["Churn"], strict=True)
        send_labels(client, [(answer, label) for answer, label in pairs if answer["label"] != label])
    result = train(source, feedback="log", **flags)
    assert "does without the feedback" in str(result["warnings"])
    assert (result["checks"], result["weights_sha256"]) == ([], before["weights_sha256"])
