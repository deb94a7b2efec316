import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.data import TOPICS, tagged, tickets, with_joined_labels, write_csv
from support.runs import train

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, drift, load_model

KITCHEN = {"soup": "leek carrot broth simmer ladle onion", "cake": "flour sugar oven whisk icing sponge"}


def texts(count, seed, topics=TOPICS):
    return [text for text, _ in tickets(count, seed, topics)]


def signals(result):
    return {
        (each["signal"], each["column"]) if each["column"] else each["signal"] for each in result["changes"]
    }


@pytest.fixture
def model(registry):
    train(write_csv(Path("tickets.csv"), tickets(3000)), epochs=2)
    return "tickets"


def test_ordinary_traffic_passes_and_a_fifth_of_foreign_rows_is_shown(model, run, capsys):
    assert [seed for seed in range(1, 21) if drift(model, texts(500, seed))["drifted"]] == []
    foreign = texts(100, 2, KITCHEN)
    write_csv(Path("traffic.csv"), [[text] for text in texts(400, 1) + foreign], ["text"])
    assert main(["drift", model, "traffic.csv", "--json"]) == 3
    result = json.loads(capsys.readouterr().out)
    assert (result["outcome"], result["rows"], result["version"]) == ("drifted", 500, 1)
    assert signals(result) >= {"confidence", "unknown_words"}
    [words] = (each for each in result["changes"] if each["signal"] == "unknown_words")
    assert set(words["words"]) <= set(" ".join(KITCHEN.values()).split()) and len(words["words"]) == 10
    assert [each["text"] in foreign for each in words["examples"]] == [True] * 3
    assert main(["drift", model, "traffic.csv"]) == 3
    assert words["examples"][0]["place"] in capsys.readouterr().out

    run("models", "export", model, "exported")
    assert drift("exported", "traffic.csv") == drift(load_model("exported"), "traffic.csv") == result
    assert "parcel" not in Path("exported/drift.json").read_text()
    Path("exported/drift.json").write_text('{"format_version": 2}')
    assert "upgrade" in run("drift", "exported", "traffic.csv", status=2)


def test_other_ways_in_which_texts_change(model):
    billing = texts(200, 3, {"billing": TOPICS["billing"]})
    assert "labels" in signals(drift(model, texts(300, 1) + billing))
    assert "characters" in signals(drift(model, texts(400, 1) + [f"<p>{text}</p>" for text in texts(100, 2)]))
    assert "length" in signals(drift(model, texts(400, 1) + [""] * 100))
    for only in ("", "Out of office until Monday"):
        assert drift(model, [only] * 120)["drifted"]
    Path("gaps.txt").write_text("\n\n".join(texts(400, 1)))
    assert (drift(model, "gaps.txt")["rows"], drift(model, "gaps.txt")["drifted"]) == (400, False)
    flooded = drift(model, texts(400, 1) + ["Out of office until Monday"] * 100)
    assert flooded["changes"][0]["examples"][0]["text"] == "Out of office until Monday"
    assert not drift(model, texts(250, 1) * 8)["drifted"]  # Repeats are no new evidence.
    few = drift(model, texts(20, 2, KITCHEN))
    assert (few["outcome"], few["drifted"], few["reason"] in few["warnings"]) == ("too_few_rows", False, True)
    Path("empty-log").mkdir()
    assert drift(model, [])["rows"] == drift(model, "empty-log")["rows"] == 0


def test_a_large_source_is_sampled_throughout_and_since_takes_the_newest_rows(model):
    times = [(datetime.now(UTC) - timedelta(days=days)).isoformat() for days in (9, 0)]
    rows = pd.DataFrame(
        {"text": texts(7000, 1) + texts(2000, 2, KITCHEN), "at": [times[0]] * 7000 + times[1:] * 2000}
    )
    whole = drift(model, rows)
    assert (whole["rows"], whole["drifted"]) == (9000, True)
    assert drift(model, rows, since="1d", time_column="at")["rows"] == 2000
    with pytest.raises(InputError, match="--time-column"):
        drift(model, rows, since="1d")


def test_a_reference_takes_the_place_of_the_baseline(model, registry):
    usual = texts(1200, 4) + texts(300, 5, KITCHEN)
    assert not drift(model, texts(400, 1) + texts(100, 2, KITCHEN), reference=usual)["drifted"]
    registry.client.delete_model_version_tag(
        model, "1", "chunkwise.drift_rows"
    )  # as an earlier release left it
    with pytest.raises(InputError, match="--reference"):
        drift(model, texts(500, 1))
    assert not drift(model, texts(500, 1), reference="tickets.csv")["drifted"]
    assert drift(model, texts(400, 1) + texts(100, 2, KITCHEN), reference="tickets.csv")["drifted"]


def test_several_labels_and_a_refit(registry):
    train(
        write_csv(Path("tags.csv"), with_joined_labels(tagged(1500))), multi_label=True, refit=True, epochs=2
    )
    ordinary = [text for text, _ in tagged(500, seed=1)]
    assert not drift("tickets", ordinary)["drifted"]
    assert drift("tickets", ordinary[:400] + texts(100, 2, KITCHEN))["drifted"]


@pytest.mark.parametrize("columns", [{}, {"text_column": "text", "numeric_columns": "amount"}])
def test_an_input_that_has_always_recurred_is_no_drift_until_it_floods(registry, columns):
    def rows(count, seed, every):
        own = [
            ("Call me back", "callback") if at % every == 0 else row
            for at, row in enumerate(tickets(count, seed))
        ]
        return pd.DataFrame(own, columns=["text", "label"]).assign(
            amount=np.random.default_rng(seed).random(count)
        )

    rows(3000, 0, 8).to_csv("source.csv", index=False)
    train("source.csv", epochs=2, **columns)
    for reference in (None, "source.csv", rows(1000, 2, 8)):
        assert not drift("tickets", rows(1000, 1, 8), reference=reference)["drifted"]
        assert "labels" in signals(drift("tickets", rows(1000, 1, 2), reference=reference))


def test_a_table_with_few_distinct_rows(registry):
    def rows(count, seed):
        chance = np.random.default_rng(seed)
        plans, seats = (
            chance.choice(list("abcd"), count, p=(0.6, 0.2, 0.1, 0.1)),
            chance.geometric(0.2, count),
        )
        return pd.DataFrame({"plan": plans, "seats": seats, "label": (seats > 4) ^ (plans == "b")})

    rows(6000, 0).to_csv("table.csv", index=False)
    train("table.csv", numeric_columns="seats", categorical_columns="plan")
    assert [seed for seed in range(1, 11) if drift("tickets", rows(500, seed))["drifted"]] == []
    for column, value in (("plan", "d"), ("plan", "new"), ("seats", 500)):
        changed = rows(500, 1)
        changed.loc[:99, column] = value
        assert ("field", column) in signals(drift("tickets", changed))


def customers(count, seed, first_day=0):
    chance, rows = random.Random(seed), []
    for number in range(count):
        age, plan = round(chance.gauss(40, 10)), chance.choices("abc", (6, 3, 1))[0]
        label = int(age + 20 * (plan == "b") + chance.gauss(0, 5) > 50)
        rows.append((age, plan, f"town{int(300 ** chance.random())}", first_day + number // 20, label))
    return pd.DataFrame(rows, columns=["age", "plan", "town", "day", "label"])


def test_a_table_names_the_column_but_not_one_that_always_moves(registry):
    customers(4000, 0).to_csv("table.csv", index=False)
    train("table.csv", numeric_columns="age,day", categorical_columns="plan,town")
    assert [seed for seed in range(1, 11) if drift("tickets", customers(500, seed, 200))["drifted"]] == []
    for column, value, signal in (("age", 480, "field"), ("age", None, "missing"), ("plan", "gold", "field")):
        rows = customers(500, 1, 200).astype(object)
        rows.loc[:99, column] = value
        result = drift("tickets", rows.to_dict("records"))
        assert (signal, column) in signals(result) and f"the column {column!r}" in result["reason"]


@pytest.mark.soak
def test_ten_rows_a_label_with_an_encoder_on_real_data(registry, encoder, real_data):
    rows = pd.read_csv(real_data / "banking77/train.csv").groupby("category").sample(10, random_state=0)
    rows[rows.category.isin(labels := rows.category.unique()[:25])].to_csv("few.csv", index=False)
    train("few.csv", encoder=encoder.name, vectors="auto", effort="balanced", out_of_scope=True)
    ordinary = pd.read_csv(real_data / "banking77/test.csv")
    ordinary = ordinary[ordinary.category.isin(labels)].text.sample(300, random_state=0).tolist()
    foreign = pd.read_csv(real_data / "clinc150/test.csv").text.sample(60, random_state=0).tolist()
    steady = drift("tickets", ordinary)
    assert (steady["drifted"], "out_of_scope" in steady["averages"]) == (False, True)
    assert "embeddings" in signals(drift("tickets", ordinary[:240] + foreign))
