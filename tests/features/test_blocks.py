from collections import Counter
from pathlib import Path

import numpy as np
from support.data import tickets, write_csv
from support.runs import candidate_of, new_run, rows_of, weights_of
from support.tables import clicks, write_log

from chunkwise.pipeline import steps
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.data.rows import parts
from chunkwise.pipeline.data.rows.split import TRAIN, VALIDATION
from chunkwise.pipeline.features import chunks, featurizer, vocabulary
from chunkwise.pipeline.features.words import prediction_arrays
from chunkwise.pipeline.kinds import batches
from chunkwise.pipeline.kinds.bags import bags_of
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.word_features import Lexicon, weigh
from chunkwise.pipeline.models import sparse
from chunkwise.pipeline.store.array_files import map_arrays


def tokenized(source, **settings):
    run = new_run(source, **settings)
    return steps.tokenize(run, steps.download(run))


def test_the_vocabulary_is_exact_however_it_is_sharded(source, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 3000)
    monkeypatch.setattr(batches, "BATCH_ROWS", 20)
    monkeypatch.setattr(vocabulary, "SHARD_ENTRIES", 200)
    rows = rows_of(source)
    training = [
        text for (text, _), side in zip(tickets(600), rows.index()["sides"], strict=True) if side == TRAIN
    ]
    counts = Counter(bags_of(Inputs.of(training)).keys.tolist())
    expected = sorted((-count, key) for key, count in counts.items() if count > 1 or key % 2 == 0)
    for most in (300, 10**6):
        blocks = tokenized(source, max_features=most).blocks
        found, keys = zip(*expected[:most], strict=True)
        assert prediction_arrays(blocks.folder)["feature_keys"].tolist() == list(keys)
        assert blocks.facts.features.features_a_row == -sum(found) / len(training)


def test_blocks_hold_what_prediction_makes_of_the_same_rows(source, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 3000)
    monkeypatch.setattr(batches, "BATCH_ROWS", 20)
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 20_000)
    data = tokenized(source, vectors="corpus")
    numbers = chunks.deal(data.recipe.rows.index(), 2, seed=0)[1]["train"][2]
    arrays = prediction_arrays(data.blocks.folder)
    expected = Lexicon(arrays).look_up(Inputs.of(tickets(600)[number][0] for number in numbers))
    weigh(*expected, arrays["feature_scales"])
    block = map_arrays(data.blocks.url("train-1-2.safetensors"))
    for name, array in expected._asdict().items():
        np.testing.assert_array_equal(block[name], array)
    assert [data.recipe.rows.labels[label] for label in block["labels"]] == [
        tickets(600)[number][1] for number in numbers
    ]


def test_statistics_come_from_training_rows_only(tmp_path):
    def written(name, rows):
        # The ids fix each row's side, whatever becomes of its text and label.
        with_ids = [(number, *row) for number, row in enumerate(rows)]
        return write_csv(tmp_path / f"{name}.csv", with_ids, ("id", "text", "label"))

    def statistics(name, rows):
        data = tokenized(written(name, rows), id_column="id", vectors="corpus", work_dir=tmp_path / name)
        return arrays_sha256(prediction_arrays(data.blocks.folder))

    rows = tickets(600)
    is_training = rows_of(written("sides", rows), id="id").index()["sides"] == TRAIN
    others = [(f"zebra zebra parcel {number}", "login") for number in range(600)]
    held_out_changed = np.where(is_training[:, None], rows, others).tolist()
    first = int(is_training.argmax())
    one_training_row_changed = [*rows[:first], others[first], *rows[first + 1 :]]
    original = statistics("original", rows)
    assert statistics("held-out", held_out_changed) == original
    assert statistics("training", one_training_row_changed) != original


def test_test_rows_never_reach_the_weights(source, tmp_path):
    tests = [write_csv(tmp_path / f"test-{seed}.csv", tickets(50, seed)) for seed in (1, 2)]
    assert weights_of(source, test=tests[0]) == weights_of(source, test=tests[1])


def test_each_row_is_dealt_once_and_each_label_evenly(source):
    index = rows_of(source).index()
    dealt = chunks.deal(index, 7, seed=3)
    for name, side in (("train", TRAIN), ("validation", VALIDATION)):
        own = [np.concatenate(chunk[name]) for chunk in dealt]
        assert sorted(np.concatenate(own)) == np.flatnonzero(index["sides"] == side).tolist()
        assert np.ptp([np.bincount(index["labels"][rows], minlength=4) for rows in own], axis=0).max() <= 1


def test_a_file_sorted_by_label_gives_the_same_weights_and_another_seed_does_not(
    source, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "PART_BYTES", 3000)
    monkeypatch.setattr(batches, "BATCH_ROWS", 20)
    by_label = write_csv(tmp_path / "sorted.csv", sorted(tickets(600), key=lambda row: row[1]))
    weights = weights_of(source, chunks=8, vectors="corpus")
    assert weights_of(by_label, chunks=8, vectors="corpus", work_dir=tmp_path / "other") == weights
    assert weights_of(source, chunks=8, vectors="corpus", seed=1) != weights


def test_many_labels_lower_the_feature_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sparse, "FEATURE_BYTES", 20_000)
    topics = {f"label{number}": f"word{number}" for number in range(50)}
    candidate = candidate_of(new_run(write_csv(tmp_path / "many.csv", tickets(1000, topics=topics))))
    assert 15_000 < Path(candidate.folder, "weights.safetensors").stat().st_size < 21_000


def test_a_log_gets_no_block_files_for_two_epochs_and_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 30_000)
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 50_000)
    log = write_log(tmp_path / "clicks.txt", clicks(2000))

    def files_and_weights(**settings):
        run = new_run(log, class_weight="balanced", **settings)
        data = steps.tokenize(run, steps.download(run))
        weights = steps.train(run, data).lineage.weights_sha256
        return len(list(Path(data.blocks.folder).glob("train-*"))), weights

    none, weights = files_and_weights(epochs=2)
    monkeypatch.setattr(featurizer, "_MOST_UNSTORED_PASSES", 1)
    many, stored_weights = files_and_weights(epochs=2, work_dir=tmp_path / "stored")
    assert (none, weights) == (0, stored_weights)
    assert many > 8
