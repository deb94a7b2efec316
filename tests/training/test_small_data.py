"""Folds, label names as rows, and --refit."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.data import TOPICS, tickets, write_csv
from support.runs import rows_of, train

from chunkwise.cli.main import main
from chunkwise.pipeline import load_model
from chunkwise.pipeline.data.rows.split import TEST, TRAIN, VALIDATION
from chunkwise.pipeline.data.rows.views import FOLDS, has_telling_names, label_texts, view_of
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.base import Fit, Head
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.search.blending import blend_of
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.targets.predictions import HeldOutLogits
from chunkwise.pipeline.targets.target import Confidence, OneLabel


def test_each_row_is_held_out_once_with_its_group_and_no_test_row_ever():
    table = [(text, label, number // 3) for number, (text, label) in enumerate(tickets(300))]
    rows = rows_of(write_csv(Path("rows.csv"), table, ("text", "label", "thread")), group="thread")
    is_test = rows.index()["sides"] == TEST
    sides = np.array([view_of(rows, fold).index()["sides"] for fold in range(FOLDS)])
    assert (sides[:, is_test] == TEST).all()
    assert ((sides[:, ~is_test] == VALIDATION).sum(axis=0) == 1).all()
    assert (sides[:, ::3] == sides[:, 2::3]).all()


def test_label_names_are_training_rows_in_every_fold(source):
    rows = rows_of(source)
    view = view_of(rows, 2, has_label_names=True)
    added = np.arange(600, 604)
    assert view.gather(added).strings() == sorted(TOPICS)
    assert (view.index()["sides"][added] == TRAIN).all()
    assert label_texts(["card_arrival", "TopUp", "a/b-c", "+"]) == ["card arrival", "top up", "a b c", "+"]
    numbered = write_csv(Path("numbered.csv"), [(text, len(label)) for text, label in tickets(100)])
    assert (has_telling_names(rows), has_telling_names(rows_of(numbered))) == (True, False)


def test_after_cross_validation_every_row_but_the_test_rows_trains(registry, source):
    result = train(source, effort="balanced", encoder="none", epochs=2)
    [chosen] = [each for each in result["candidates"] if each["chosen"]]
    rounds = registry.fetch(registry.aliased("tickets"), "rounds.jsonl").read_text().splitlines()
    rows = result["rows"]["train"] + result["rows"]["validation"] + 4 * ("label names" in chosen["name"])
    assert sum(json.loads(line)["rows"] for line in rounds) == chosen["epochs"] * rows
    assert result["calibration_error"] < 0.1


@pytest.mark.parametrize(
    "search",
    [{}, pytest.param({"effort": "balanced", "encoder": "none", "epochs": 3}, marks=pytest.mark.soak)],
)
def test_refit_learns_a_label_that_only_the_newest_rows_have(registry, search, capsys):
    def night(count, **settings):
        rows = tickets(count) + [(f"my voucher coupon {number} expired", "vouchers") for number in range(20)]
        dated = [(*row, 1_700_000_000 + 3600 * hour) for hour, row in enumerate(rows)]
        source = write_csv(Path("rows.csv").absolute(), dated, ("text", "label", "sent"))
        return train(source, time_column="sent", **search | settings)

    twin, first = night(500, name="twin"), night(500, refit=True)
    assert first["refit"].pop("accuracy_lost") < 0.02
    assert first["refit"] == {
        "rows": 520,
        "added_labels": ["vouchers"],
        "tested_weights_sha256": twin["weights_sha256"],
    }
    assert first["test"] == twin["test"]
    model = load_model("tickets")
    assert (model.description.weights_sha256, model.labels) == (first["weights_sha256"], first["labels"])
    assert model.predict(["the coupon expired", "my parcel is lost"]) == ["vouchers", "delivery"]
    assert "vouchers" not in load_model("twin").labels
    assert "Only the shipped one knows" in Path(first["report"]).read_text()
    assert night(500, refit=True)["outcome"] == "unchanged"
    assert night(500)["checks"] == ["refit_dropped"]

    # The champion's twin is what the next night faces, so rows that only the shipped model saw still count.
    assert night(510, refit=True)["comparison"] == night(510, name="twin")["comparison"]
    assert main(["evaluate", "tickets/1", "rows.csv", "--json"]) == 0
    assert "trained on 520 of these 530 rows" in " ".join(json.loads(capsys.readouterr().out)["warnings"])


@pytest.mark.parametrize("search", [{}, {"effort": "balanced", "encoder": "none", "epochs": 3}])
def test_refit_is_held_if_a_label_of_the_test_rows_swallows_the_others(registry, search):
    source, clean = write_csv(Path("rows.csv").absolute(), tickets(200)), tickets(60, seed=1)
    broken = clean + [(text, "unknown") for text, _ in tickets(300, seed=2)]
    first, second = (
        train(source, test=write_csv(Path("test.csv").absolute(), rows), refit=True, **search)
        for rows in (clean, broken)
    )
    assert (first["outcome"], second["checks"]) == ("promoted", ["unreal_labels", "refit_harms"])


def test_other_groups_on_the_same_sides_give_other_folds_and_keys():
    def view(groups):
        table = [
            (text, label, groups.get(number, number)) for number, (text, label) in enumerate(tickets(100))
        ]
        return view_of(
            rows_of(write_csv(Path("rows.csv"), table, ("text", "label", "thread")), group="thread"), "own"
        )

    apart = view({})
    first, second = np.flatnonzero(apart.index()["sides"] == TRAIN)[:2]
    merged = view({first: second})
    assert (merged.index()["sides"] == apart.index()["sides"]).all()
    assert merged.content_key != apart.content_key


def test_a_name_that_is_also_a_test_row_does_not_train(source):
    rows = rows_of(source, test=write_csv(Path("test.csv"), [("login", "login")]))
    assert view_of(rows, "none", has_label_names=True).counts.train == 600 + 3


def test_a_blend_gives_the_mix_of_its_members_calibrated_logits():
    keys, labels = np.arange(40, dtype=np.uint64), np.arange(40, dtype=np.int32) % 2
    logits = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32) + np.eye(2)[labels]
    held_out = HeldOut.of(HeldOutLogits(logits, labels, np.ones(40), keys), OneLabel.loss)
    recipe = SimpleNamespace(rows=SimpleNamespace(target=OneLabel()), settings=TrainingSettings())

    def member(weight, temperature):
        fit = Fit(None, {}, None, heads=[Head("", b"", None, np.array(weight))])
        return Fitted(recipe, None, fit, held_out, Confidence(OneLabel(), temperature))

    blended = blend_of(member(3.0, 2.0), member(5.0, 0.5), 0.25)
    logit = sum(head.weights for head in blended.fit.heads) / blended.confidence.temperature
    assert logit == pytest.approx((0.75 * 3 / 2 + 0.25 * 5 / 0.5) / blended.held_out.scores.temperature)
