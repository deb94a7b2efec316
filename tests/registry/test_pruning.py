import json
from pathlib import Path

import pytest
from support.data import tickets, with_shuffled_labels, write_csv
from support.runs import train

from chunkwise.pipeline import load_model
from chunkwise.pipeline.gate.rivals import remembered_beside, rivals_of
from chunkwise.pipeline.registry.picks import record_picks
from chunkwise.pipeline.registry.pruning import prune_versions
from chunkwise.pipeline.registry.version_files import picked_keys
from chunkwise.pipeline.registry.versions import Registry


def nights(source, seeds, **settings):
    return [train(source, seed=seed, epochs=1, tolerance=1, **settings)["outcome"] for seed in seeds]


def numbers(registry):
    return [each.number for each in registry.versions("tickets")]


def test_it_spares_what_is_needed_and_frees_the_rest(registry, source, run, home):
    assert (
        nights(source, range(4)) + nights(source, range(4, 7), promote=False)
        == ["promoted"] * 4 + ["kept"] * 3
    )
    assert nights(write_csv(Path("noise.csv"), with_shuffled_labels(tickets(600))), [7]) == ["held"]
    registry.client.set_registered_model_alias("tickets", "canary", "1")
    record_picks(registry, registry.version("tickets", 2), [7, 9])
    folders = {each.number: registry.fetch(each, "model").parent for each in registry.versions("tickets")}
    spared = {
        "1": "it has the alias canary",
        "3": "a rollback goes to it",
        "4": "it is the champion",
        "7": "the gate needs it",
    }
    planned = json.loads(run("models", "prune", "--keep", 1, "--dry-run", "--json"))
    assert planned["models"] == [{"name": "tickets", "removed": [2, 5, 6], "spared": spared}]
    assert len(numbers(registry)) == 8 and all(map(Path.exists, folders.values()))

    assert "Removed tickets/5." in run("models", "prune", "tickets", "--keep", 1)
    assert numbers(registry) == [number for number in folders if folders[number].exists()] == [1, 3, 4, 7, 8]
    assert not (home / "reports/tickets-2.html").exists()
    assert picked_keys(registry, registry.versions("tickets")).tolist() == [7, 9]
    assert rivals_of(registry, registry.find("tickets"), None, {}).last_sound.version == 7
    assert "nothing to remove" in run("models", "prune", "--keep", 1)

    run("models", "rollback", "tickets")
    assert prune_versions(registry, "tickets", 1, remembered_beside).spared[4] == "it was rolled back"
    assert (nights(source, [3]), load_model("tickets").version) == (["unchanged"], 3)
    assert train(source, seed=8)["version"] == 9


@pytest.mark.soak
def test_the_champion_from_before_an_accepted_change_stays(registry, source):
    train(source)
    swapped = [(f"<p>{text.upper()}</p>", label) for text, label in tickets(1500, seed=1)]
    changed = write_csv(Path("changed.csv"), swapped)
    assert nights(changed, [0]) == ["held"]
    assert nights(changed, range(4), accept_data_change=True, keep_versions=1) == ["promoted"] * 4
    assert rivals_of(registry, registry.find("tickets"), None, {}).trusted().champion.version == 1


def test_keep_versions_prunes_after_each_run(registry, source):
    nights(source, range(5), keep_versions=3)
    assert numbers(registry) == [3, 4, 5]


def test_a_pruning_cut_short_is_finished_and_a_copy_keeps_its_files(registry, source, monkeypatch):
    nights(source, range(4))
    first, second = (registry.fetch(each, "model") for each in registry.versions("tickets")[:2])
    registry.client.create_registered_model("copy")
    registry.client.create_model_version("copy", second.as_uri(), registry.version("tickets", 2).run_id)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Registry, "remove_run", lambda *arguments: 1 / 0)
        prune_versions(registry, "tickets", 1, remembered_beside)
    assert (numbers(registry), first.exists()) == ([3, 4], True)
    prune_versions(registry, "tickets", 1, remembered_beside)
    assert (first.exists(), second.exists()) == (False, True)


@pytest.mark.soak
def test_a_fine_tuned_encoder_goes_with_its_version(registry, shallow_encoder, home):
    source = write_csv(Path("few.csv"), tickets(100))
    for seed in range(2):
        train(
            source,
            model="transformer",
            encoder=shallow_encoder,
            seed=seed,
            epochs=1,
            promote=False,
            vectors="auto",
        )
    assert len(list((home / "mlflow").rglob("*.onnx"))) == 2
    assert prune_versions(registry, "tickets", 1, remembered_beside).removed == [1]
    assert len(list((home / "mlflow").rglob("*.onnx"))) == 1
    assert load_model("tickets/2").predict(["parcel lost"])
