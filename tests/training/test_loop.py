import dataclasses
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from support.data import tickets, write_csv
from support.runs import train, weights_of
from support.sparse import job_of, problem, run

from chunkwise.pipeline import ChunkwiseError, InputError, load_model
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.models.averaging.checkpoints import StoredCheckpoints
from chunkwise.pipeline.models.averaging.loop import Progress, run_rounds
from chunkwise.pipeline.models.averaging.positions import Beginning
from chunkwise.pipeline.models.averaging.protocol import Schedule
from chunkwise.pipeline.models.averaging.sampler import Sampler
from chunkwise.pipeline.models.history import EpochScores
from chunkwise.pipeline.models.linear.learner import LinearLearner
from chunkwise.pipeline.store.checksums import to_sealed_json

LEARNER = LinearLearner(12, 3, 0.5)


@pytest.fixture
def job():
    inputs, labels = problem(rows=120)
    parts = [(inputs[chunk::3], labels[chunk::3]) for chunk in range(3)]
    return dataclasses.replace(
        job_of(LEARNER, parts, 3, average_every=2, outer_momentum=0.5), schedule=Schedule(finishing_epochs=1)
    )


def digest(progress):
    return arrays_sha256(progress.start.open().state)


def abandon_after(job, rounds, folder):
    records = run_rounds(job, Progress(Beginning(LEARNER)), InProcess(), StoredCheckpoints(str(folder)))
    assert len(list(itertools.islice(records, rounds))) == rounds


def resume(job, folder, learner=LEARNER):
    checkpoints = StoredCheckpoints(str(folder))
    progress = checkpoints.resume(InProcess(), learner)
    return len(progress.records), run(job, checkpoints=checkpoints, progress=progress)


def test_an_epoch_takes_each_row_once_in_a_new_order():
    blocks = [BlockAddress(name, rows) for name, rows in (("a", 10), ("b", 3), ("c", 8))]
    sampler = Sampler(seed=0, batch_size=4, average_every=2)
    rounds, length = sampler.rounds_and_length([blocks, blocks[:1]])

    def epoch(number):
        steps = [range(each * length, (each + 1) * length) for each in range(rounds)]
        pieces = [piece for step in steps for piece in sampler.rows(blocks, number, 0, step)]
        return [(block.location, row) for block, rows in pieces for row in rows]

    assert (
        sorted(epoch(1)) == sorted(epoch(2)) == [(name, row) for name, rows in blocks for row in range(rows)]
    )
    assert epoch(1) != epoch(2)


def test_training_stops_early_and_finishes_from_the_best_epoch():
    progress = Progress("initial")
    for loss in (1.0, 0.5, 0.6, 0.7):
        progress.start = f"after epoch {progress.epoch}"
        progress.note_validation(EpochScores(100, 1, 0.5, 1, 0.9, loss, loss, 1), 0.01)
        progress.end_epoch(most_epochs=10, finishing_epochs=1, patience=2)
    assert (progress.start, progress.finishing_from, progress.is_done) == ("after epoch 2", 5, False)
    progress.end_epoch(10, 1, 2)
    assert progress.is_done


def test_only_the_finish_trains_on_validation_rows(job):
    records = run(job).records
    rows = [sum(record.rows for record in records if record.epoch == epoch) for epoch in (1, 2, 3, 4)]
    assert rows == [120, 120, 120, 160]


@pytest.mark.parametrize(("rounds", "resumed_at"), [(17, 16), (20, 20), (59, 56), (60, 60), (86, 76)])
def test_a_resumed_run_equals_an_undisturbed_one(job, tmp_path, rounds, resumed_at):
    abandon_after(job, rounds, tmp_path / "checkpoints")
    found_at, progress = resume(job, tmp_path / "checkpoints")
    assert (found_at, digest(progress), len(progress.records)) == (resumed_at, digest(run(job)), 3 * 20 + 40)


@pytest.mark.parametrize("damage", ["cut json", "flipped bit", "lost arrays", "epoch", "version", "rounds"])
def test_a_torn_checkpoint_is_passed_over_for_the_one_before(job, tmp_path, logged, damage):
    abandon_after(job, 37, tmp_path / "checkpoints")
    _, newest = sorted(tmp_path.glob("checkpoints/*/*.json"))
    arrays = newest.parent / json.loads(newest.read_text())["start"]["url"]
    if damage == "cut json":
        newest.write_text(newest.read_text()[:50])
    elif damage == "epoch":
        newest.write_text(newest.read_text().replace('"epoch": 2', '"epoch": 3'))
    elif damage == "version":
        newest.write_text(newest.read_text().replace('"format_version": 3', '"format_version": 4'))
    elif damage == "rounds":
        rounds = newest.with_suffix(".rounds")
        rounds.write_text(rounds.read_text().replace('"epoch": 2', '"epoch": 3'))
    elif damage == "flipped bit":
        arrays.write_bytes(arrays.read_bytes()[:-1] + bytes([arrays.read_bytes()[-1] ^ 1]))
    else:
        arrays.unlink()
    found_at, progress = resume(job, tmp_path / "checkpoints")
    assert (found_at, digest(progress)) == (20, digest(run(job)))
    assert "torn" in logged.text


def test_each_record_is_stored_once_and_survives_two_resumes(job, tmp_path):
    abandon_after(job, 60, tmp_path / "checkpoints")
    written = b"".join(path.read_bytes() for path in tmp_path.glob("checkpoints/*/0*"))
    assert written.count(b'"outer_step"') == 60
    _, finished = resume(job, tmp_path / "checkpoints")
    found_at, again = resume(job, tmp_path / "checkpoints")
    assert (found_at, again.records) == (100, finished.records)


def test_a_checkpoint_of_another_shape_or_a_newer_format_is_refused(job, tmp_path):
    abandon_after(job, 16, tmp_path / "checkpoints")
    [path] = tmp_path.glob("checkpoints/*/*.json")
    with pytest.raises(ChunkwiseError, match=r"'squares' it has \(12,\), not \(13,\)"):
        resume(job, tmp_path / "checkpoints", LinearLearner(13, 3, 0.5))
    path.write_bytes(to_sealed_json({}, format_version=4))
    with pytest.raises(InputError, match="format version 4"):
        resume(job, tmp_path / "checkpoints")


def test_a_loss_that_is_not_finite_names_the_setting(source, home):
    with pytest.raises(InputError, match=r"diverged.*--learning-rate"):
        weights_of(source, learning_rate=1e39)
    assert not list(Path(home, "work").glob("trained/*"))


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd"},
        {"optimizer": "adam", "batch_size": 8},
        {"averaging": "mean", "outer_momentum": 0.6},
        {"averaging": "touched", "optimizer_state": "reset"},
        {"chunks": 500, "epochs": 3},
        {"l2": 0.001, "learning_rate_decay": 0.5},
        {"train_on_validation": False},
        {"max_features": 60},
    ],
    ids=str,
)
def test_each_setting_changes_the_weights_and_still_learns(registry, source, settings):
    result = train(source, **settings)
    assert result["test"]["accuracy"] > 0.85
    assert result["weights_sha256"] != weights_of(source)


def test_balanced_class_weights_lift_a_rare_labels_recall(registry, tmp_path):
    rows = tickets(6000, noise=0.5)
    skewed = write_csv(
        tmp_path / "skewed.csv", [row for at, row in enumerate(rows) if row[1] != "login" or at % 20 == 0]
    )
    rare = [text for text, label in tickets(1000, seed=1, noise=0.5) if label == "login"]
    recall = {}
    for weight in ("none", "balanced"):
        model = load_model(f"tickets/{train(skewed, class_weight=weight)['version']}")
        recall[weight] = np.mean(np.array(model.predict(rare)) == "login")
    assert recall["balanced"] > recall["none"] + 0.1
