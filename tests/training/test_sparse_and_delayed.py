"""FTRL, L1, full-batch descent and bounded delay, against their definitions."""

import dataclasses
import weakref

import numpy as np
import pytest
from support.sparse import address_of, block_of, final_weights, job_of, mean_gradient, problem, run

from chunkwise.pipeline.features.chunks import Chunk
from chunkwise.pipeline.models.averaging.protocol import Delta, LocalResult, Merge, Piece, Role, Step
from chunkwise.pipeline.models.linear.learner import FullBatchLearner, LinearLearner


@pytest.mark.parametrize(("optimizer", "l1", "l2"), [("adagrad", 0, 0), ("adagrad", 1, 0), ("ftrl", 1, 0.3)])
@pytest.mark.parametrize("has_values", [True, False])
def test_the_kernel_for_two_labels_agrees_with_the_general_one(optimizer, l1, l2, has_values):
    learner = LinearLearner(14, 2, 0.5, optimizer, l1=l1, l2=l2)
    block = block_of(*problem(labels=2), np.linspace(0.5, 2, 60))
    block["values"] = block["values"][: None if has_values else 0]
    pieces = [Piece(block, np.array([row])) for row in range(60)]  # so a minibatch is one row in any case
    own, general = (
        learner.local_step(learner.initial_state(), pieces, Step(size, 1.0, (0,))) for size in (1, 2)
    )
    assert own.loss == pytest.approx(general.loss, rel=1e-5)
    assert own.deltas.keys() == general.deltas.keys()
    for name, delta in general.deltas.items():
        np.testing.assert_allclose(own.deltas[name].values, delta.values, atol=1e-5)
        np.testing.assert_equal(own.deltas[name][1:], delta[1:])


def test_ftrl_equals_the_published_algorithm():
    inputs, labels = problem(rows=200, labels=2)
    alpha, beta, l1, l2 = 0.5, 1.0, 1.5, 0.3
    z, n = np.zeros((2, 12))

    def weights():
        return -np.sign(z) * (abs(z) - l1).clip(0) / ((beta + np.sqrt(n)) / alpha + l2)

    for row, label in zip(inputs, labels, strict=True):
        gradient = (1 / (1 + np.exp(-row @ weights())) - label) * row
        z, n = z + gradient - (np.sqrt(n + gradient**2) - np.sqrt(n)) / alpha * weights(), n + gradient**2

    learner = LinearLearner(12, 2, alpha, "ftrl", beta, l1=l1, l2=l2)
    piece = Piece(block_of(inputs, labels), np.arange(200))
    deltas = learner.local_step(learner.initial_state(), [piece], Step(1, 1.0, (0,))).deltas
    state = learner.derive(
        learner.initial_state() | {name: delta.values for name, delta in deltas.items()}, 1.0
    )
    np.testing.assert_allclose(state["weights"][:, 0], weights(), rtol=1e-4)
    assert 0 < np.count_nonzero(weights()) < 12


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
def test_what_l1_zeroes_is_exactly_zero_after_averaging(optimizer):
    inputs, labels = problem(rows=900, features=4)
    inputs = np.hstack([inputs, problem(rows=900, features=30, seed=1)[0]])
    parts = [(inputs[chunk::3], labels[chunk::3]) for chunk in range(3)]
    weights = final_weights(job_of(LinearLearner(34, 3, 0.3, optimizer, l1=40), parts, 2, outer_momentum=0.3))
    assert weights[:4].any(axis=1).sum() >= 3
    assert not weights[4:].any()


@pytest.mark.parametrize("labels", [2, 3])
def test_full_batch_descent_equals_a_serial_one(labels):
    inputs, true = problem(rows=100, labels=labels)
    parts = [(inputs[start:stop], true[start:stop]) for start, stop in ((0, 7), (7, 7), (7, 60), (60, 100))]
    learner = FullBatchLearner(12, labels, 0.5, "sgd", momentum=0.5, l2=0.01)
    expected = velocity = learner.initial_state()["weights"].astype(float)
    for _ in range(8):
        velocity = 0.5 * velocity + mean_gradient(inputs, true, expected, 0.01)
        expected = expected - 0.5 * velocity
    job = dataclasses.replace(job_of(learner, parts, 8, batch_size=None), patience=8)
    job.chunks[0].validation[:] = [address_of(inputs, true)]  # so that the last epoch is the best
    np.testing.assert_allclose(final_weights(job), expected, atol=1e-6)


@pytest.mark.parametrize("batch_size", [None, 10**15])
def test_a_huge_batch_streams_its_blocks(batch_size):
    class Block(dict):
        pass

    opened, most_open = [], []

    def load(location):
        opened.append(weakref.ref(block := Block(location)))
        most_open.append(sum(each() is not None for each in opened))
        return block

    job = job_of(
        (LinearLearner if batch_size else FullBatchLearner)(12, 3, 0.5),
        [problem()],
        1,
        batch_size,
        batch_size and 10,
    )
    chunk = Chunk([address_of(*problem(seed=seed)) for seed in range(10)], [])
    progress = run(
        dataclasses.replace(job, chunks=[chunk], setup=dataclasses.replace(job.setup, load_block=load))
    )
    assert ([record.rows for record in progress.records], max(most_open)) == ([600], 2)


class Clock:
    """Its state counts the rounds that have been merged. Each step notes the count that it was given."""

    def __init__(self):
        self.roles, self.seen = {"rounds": Role(Merge.MEAN, only_grows=True)}, []

    def initial_state(self):
        return {"rounds": np.zeros(1)}

    def local_step(self, state, pieces, step):
        self.seen.append((step.seed[3], round(state["rounds"][0])))
        return LocalResult({"rounds": Delta(np.ones(1))}, 0.0)

    def logits(self, state, block):
        return np.zeros((len(block["labels"]), 3))


def delayed(job, rounds):
    return dataclasses.replace(job, schedule=job.schedule._replace(max_delay=rounds))


@pytest.mark.parametrize("delay", [0, 2])
def test_the_delay_is_used_and_never_exceeded(delay):
    job = delayed(job_of(clock := Clock(), [problem(20)] * 2, average_every=1), delay)
    progress = run(job)
    expected = [min(number % 16, delay) for number in range(20)]  # a checkpoint gathers all rounds before it
    assert [number - merged for number, merged in clock.seen[::2]] == expected
    assert [record.delay for record in progress.records] == expected
    assert progress.start.open().state["rounds"] == pytest.approx(20)


@pytest.mark.parametrize(
    ("rounds", "first_delay", "most_by_epoch"), [(4, 2, [1, 1]), (4, 0, [0, 1]), (16, 2, [2, 3])]
)
def test_the_delay_is_shorter_in_a_short_epoch_and_at_the_start(rounds, first_delay, most_by_epoch):
    job = job_of(Clock(), [problem(rounds)] * 2, average_every=1)
    job = dataclasses.replace(
        job, epochs=2, schedule=job.schedule._replace(max_delay=8, first_delay=first_delay)
    )
    records = run(job).records
    assert [max(each.delay for each in records if each.epoch == epoch) for epoch in (1, 2)] == most_by_epoch


@pytest.mark.parametrize("delay", [1, 2, 8])
def test_late_changes_do_not_make_common_features_swing(delay):
    inputs, labels = problem(rows=40_000, features=6)
    labels = np.where(np.arange(40_000) % 3, labels, 0)
    parts = [(inputs[chunk::4], labels[chunk::4]) for chunk in range(4)]
    job = job_of(LinearLearner(6, 3, 1.0), parts, average_every=625)
    prompt, late = (run(delayed(job, each)).best_validation.loss for each in (0, delay))
    assert late < 1.01 * prompt
