import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.runs import DEFAULTS, candidate_of, new_run, train

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, load_model, steps
from chunkwise.pipeline.registry import version_files as records
from chunkwise.pipeline.registry.history import history as champion_history
from chunkwise.pipeline.search import fitting
from chunkwise.pipeline.store import outputs


def test_a_version_records_its_settings_metrics_and_lineage(registry, source):
    run = new_run(source, epochs=3)
    candidate = candidate_of(run)
    result = steps.register(run, candidate, steps.validate(run, candidate), "the-flow-run")
    version = registry.client.get_model_version_by_alias("tickets", "champion")
    logged = registry.client.get_run(version.run_id).data
    assert (logged.params["epochs"], logged.params["chunks"]) == ("3", "2")
    assert logged.metrics["test_accuracy"] == result.test.accuracy
    assert version.tags["chunkwise.prefect_flow_run_id"] == "the-flow-run"
    assert version.tags["chunkwise.fingerprint"] == result.fingerprint
    known = records.read_known_rows(registry, registry.aliased("tickets"))
    assert sorted(known.arrays["keys"]) == sorted(candidate.rows.index()["keys"])
    assert not Path("mlruns").exists()


def test_the_same_rows_in_another_form_are_unchanged_even_with_an_empty_cache(
    registry, source, home, tmp_path
):
    first = train(source)
    shutil.rmtree(home / "work")
    again = train(write_csv(tmp_path / "other.csv", tickets(600)[::-1], ("body", "queue")), workers=3)
    assert (again["outcome"], again["version"], again["test"]) == ("unchanged", 1, first["test"])
    assert not (home / "work/features").exists()
    assert Path(again["report"]).is_file()


WRITES = [
    "create_registered_model",
    "store_in_run",
    "create_model_version",
    "add_file",
    "set_model_version_tag",
    "set_registered_model_alias",
]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("retried_by", ["the same run", "the next run"])
def test_a_registration_cut_short_is_finished_without_a_second_version(
    registry, source, monkeypatch, write, retried_by
):
    run = new_run(source)
    candidate = candidate_of(run)
    writer = run.registry if hasattr(run.registry, write) else run.registry.client
    validation, real = steps.validate(run, candidate), getattr(writer, write)

    def lose_the_answer(*arguments, **options):
        real(*arguments, **options)
        raise ConnectionError("injected")

    with monkeypatch.context() as patch, pytest.raises(ConnectionError, match="injected"):
        patch.setattr(writer, write, lose_the_answer)
        steps.register(run, candidate, validation, "run")
    if retried_by == "the same run":
        assert steps.register(run, candidate, validation, "run").outcome == "promoted"
    else:
        assert train(source)["outcome"] == "promoted"
    assert [(each.number, each.aliases, each.outcome) for each in registry.versions("tickets")] == [
        (1, ["champion"], "promoted")
    ]
    assert len(champion_history(registry, "tickets")) == 1
    assert train(source)["outcome"] == "unchanged"


def test_a_retry_after_success_gives_the_same_answer(registry, source):
    run = new_run(source)
    candidate = candidate_of(run)
    validation = steps.validate(run, candidate)
    assert steps.register(run, candidate, validation, "run") == steps.register(
        run, candidate, validation, "run"
    )


def test_the_gate_judges_against_whoever_is_champion_under_the_lock(registry, source):
    slow = new_run(source, max_features=40)
    candidate = candidate_of(slow)
    validation = steps.validate(slow, candidate)
    train(source)
    result = steps.register(slow, candidate, validation, "slow")
    assert (validation.comparison, result.outcome, result.comparison.version) == (None, "kept", 1)


def test_equal_runs_at_once_make_one_version(registry, source):
    with ThreadPoolExecutor(3) as pool:
        outcomes = sorted(result["outcome"] for result in pool.map(train, [source] * 3))
    assert (outcomes, len(registry.versions("tickets"))) == (["promoted", "unchanged", "unchanged"], 1)


def test_rollbacks_walk_back_and_no_rerun_undoes_them(registry, source, capsys):
    def models(*arguments):
        assert main(["models", *arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    for seed in range(3):
        assert train(source, seed=seed, tolerance=1)["outcome"] == "promoted"
    assert [models("rollback", "tickets")["version"] for _ in range(2)] == [2, 1]
    assert main(["models", "rollback", "tickets"]) == 2
    assert (
        train(source, seed=2, tolerance=1)["outcome"]
        == train(source, seed=2, tolerance=0.5)["outcome"]
        == "unchanged"
    )
    assert load_model("tickets").version == 1
    assert models("promote", "tickets/3")["previous"] == 1
    assert models("rollback", "tickets")["version"] == 1
    history = [(entry["version"], entry["by"]) for entry in models("show", "tickets")["history"]]
    assert history == [
        (1, "gate"),
        (2, "gate"),
        (3, "gate"),
        (2, "rollback"),
        (1, "rollback"),
        (3, "promote"),
        (1, "rollback"),
    ]


@pytest.mark.parametrize("undo", [("rollback", "tickets"), ("promote", "tickets/1")])
def test_a_rollback_outlasts_an_upgrade(registry, source, run, monkeypatch, undo):
    def night(rows):
        return train(write_csv(source, tickets(rows)), tolerance=1)

    assert [night(rows)["outcome"] for rows in (600, 700)] == ["promoted"] * 2
    run("models", *undo)
    monkeypatch.setattr(outputs, "code_version", lambda: "with a new comment")
    assert [night(700)[key] for key in ("outcome", "version")] == ["unchanged", 2]
    monkeypatch.setattr(outputs, "code_version", lambda: "with other weights")
    monkeypatch.setattr(fitting, "default_chunks", lambda rows: 3)
    assert [night(700)[key] for key in ("outcome", "version")] == ["unchanged", 2]
    assert (load_model("tickets").version, night(800)["checks"]) == (1, ["rolled_back"])


@pytest.mark.soak
def test_a_rollback_outlasts_an_upgrade_with_the_defaults(registry, encoder, source, run, monkeypatch):
    def night(rows):
        return train(write_csv(source, tickets(rows)), tolerance=1, **DEFAULTS)

    assert [night(rows)["outcome"] for rows in (250, 300)] == ["promoted"] * 2
    run("models", "rollback", "tickets")
    monkeypatch.setattr(outputs, "code_version", lambda: "with a new comment")
    assert (night(300)["outcome"], load_model("tickets").version) == ("unchanged", 1)


def test_a_rollback_does_not_block_the_run_that_mends_the_weights(registry, source, run):
    def night(rows, weight):
        weighed = [(*row, weight if number % 2 else 1) for number, row in enumerate(tickets(rows))]
        return train(write_csv(source, weighed, ("text", "label", "w")), weight_column="w", tolerance=1)

    assert [night(600, 1)["outcome"], night(700, 3)["outcome"]] == ["promoted"] * 2
    run("models", "rollback", "tickets")
    assert night(700, 1)["outcome"] == "promoted"


def test_a_registry_entry_of_a_newer_format_is_refused(registry, source):
    train(source)
    registry.tag(registry.aliased("tickets"), {"format_version": "5"})
    with pytest.raises(InputError, match=r"format version 5.*upgrade"):
        load_model("tickets")
