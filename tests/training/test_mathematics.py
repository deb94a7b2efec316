"""The engine and the linear learner, against direct calculations."""

import copy
import itertools

import numpy as np
import pytest
from support.sparse import all_logits, block_of, final_weights, job_of, mean_gradient, problem

from chunkwise.pipeline.models.averaging.protocol import Piece, Step
from chunkwise.pipeline.models.linear.learner import LinearLearner
from chunkwise.pipeline.targets.losses import SOFTMAX


def step_of(learner, state, block, batch_size):
    rows = np.arange(len(block["labels"]))
    result = learner.local_step(state, [Piece(block, rows)], Step(batch_size, 1.0, (0,)))
    change = np.zeros_like(state["weights"])
    change[result.deltas["weights"].rows] = result.deltas["weights"].values
    return change, result.loss


def serial_loop(inputs, labels, order, learner, batch_size, rates):
    weights = np.zeros((inputs.shape[1], SOFTMAX.columns(learner.labels)))
    velocity, moments = np.zeros_like(weights), np.zeros_like(weights)
    squares, steps = np.zeros((len(weights), 1)), np.zeros((len(weights), 1))
    for start, rate in zip(range(0, len(order), batch_size), rates, strict=False):
        batch = order[start : start + batch_size]
        used = (inputs[batch] != 0).any(axis=0)
        gradient = mean_gradient(inputs[batch], labels[batch], weights, learner.l2)[used]
        if learner.optimizer == "adagrad":
            squares[used] += (gradient**2).sum(axis=1, keepdims=True)
            weights[used] -= rate * gradient / (np.sqrt(squares[used]) + learner.epsilon)
        elif learner.optimizer == "sgd":
            velocity[used] = learner.momentum * velocity[used] + gradient
            weights[used] -= rate * velocity[used]
        else:
            steps[used] += 1
            velocity[used] = learner.momentum * velocity[used] + (1 - learner.momentum) * gradient
            moments[used] = 0.999 * moments[used] + 0.001 * gradient**2
            mean = velocity[used] / (1 - learner.momentum ** steps[used])
            weights[used] -= rate * mean / (np.sqrt(moments[used] / (1 - 0.999 ** steps[used])) + 1e-8)
    return weights


@pytest.mark.parametrize("label_count", [2, 3])
def test_gradients_match_finite_differences(label_count):
    inputs, labels = problem(labels=label_count)
    random = np.random.default_rng(1)
    row_weights = random.random(len(labels)) + 0.5
    learner = LinearLearner(12, label_count, rate=1.0, optimizer="sgd", l2=0.3)
    weights = random.normal(size=(12, SOFTMAX.columns(label_count))).astype(np.float32)

    def data_loss(at):
        logits = all_logits(inputs, at)
        return row_weights @ (np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels])

    def objective(at):
        return (data_loss(at) + 0.3 / 2 * ((inputs != 0) @ at**2).sum()) / len(labels)

    nudges = 1e-5 * np.eye(weights.size).reshape(-1, *weights.shape)
    slopes = [(objective(weights + nudge) - objective(weights - nudge)) / 2e-5 for nudge in nudges]
    state = {**learner.initial_state(), "weights": weights}
    change, loss = step_of(learner, state, block_of(inputs, labels, row_weights), len(labels))
    np.testing.assert_allclose(-change.reshape(-1), slopes, atol=1e-5)
    assert loss == pytest.approx(data_loss(weights), rel=1e-5)


@pytest.mark.parametrize("label_count", [2, 3])
@pytest.mark.parametrize(("batch_size", "l2"), [(1, 0.0), (7, 0.01)])
@pytest.mark.parametrize("optimizer", ["adagrad", "sgd", "adam"])
def test_one_chunk_equals_a_plain_serial_loop(optimizer, batch_size, l2, label_count):
    inputs, labels = problem(labels=label_count)
    learner = LinearLearner(12, label_count, 0.1, optimizer, momentum=0.5, l2=l2)
    job = job_of(learner, [(inputs, labels)], batch_size=batch_size, average_every=3, rate_decay=2.0)
    [(_, order)] = job.setup.sampler.rows(job.chunks[0].train, 1, 0, range(60))
    rounds = np.ceil(np.ceil(60 / batch_size) / 3)
    rates = 0.1 / (1 + 2.0 * (np.arange(60) // 3) / rounds)
    expected = serial_loop(inputs, labels, order, learner, batch_size, rates)
    np.testing.assert_allclose(final_weights(job), expected, atol=1e-4)


def test_one_minibatch_a_round_under_the_plain_mean_equals_large_batch_sgd():
    inputs, labels = problem(rows=100)
    bounds = [0, 20, 38, 56, 70, 83, 100]  # more chunks than the fan-in, and of unequal sizes
    parts = [(inputs[start:stop], labels[start:stop]) for start, stop in itertools.pairwise(bounds)]
    learner = LinearLearner(12, 3, 0.5, "sgd", l2=0.01)
    job = job_of(learner, parts, batch_size=4, average_every=1, rule="mean")
    weights = np.zeros((12, 3))
    for number in range(5):
        batch = [
            bounds[chunk] + row
            for chunk, each in enumerate(job.chunks)
            for _, rows in job.setup.sampler.rows(each.train, 1, chunk, range(number, number + 1))
            for row in rows
        ]
        weights -= 0.5 * mean_gradient(inputs[batch], labels[batch], weights, 0.01)
    np.testing.assert_allclose(final_weights(job), weights, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adagrad", "sgd", "adam"])
def test_a_local_step_leaves_its_inputs_alone_even_when_they_are_read_only(optimizer):
    learner = LinearLearner(12, 3, 0.1, optimizer)
    state, block = learner.initial_state(), block_of(*problem())
    before = copy.deepcopy((state, block))
    for array in state.values():
        array.flags.writeable = False
    change, _ = step_of(learner, state, block, 1)
    assert change.any()
    np.testing.assert_equal((state, block), before)
