import numpy as np
import pytest
from support.sparse import final_weights, job_of, problem, run

from chunkwise.pipeline import ChunkwiseError
from chunkwise.pipeline.cluster.executor import InProcess, reduce_tree
from chunkwise.pipeline.features.chunks import default_chunks
from chunkwise.pipeline.models.averaging.changes import Change, add_changes
from chunkwise.pipeline.models.averaging.outer_step import RULES, Averaging, check_state
from chunkwise.pipeline.models.averaging.protocol import Delta, Merge, Role, Schedule
from chunkwise.pipeline.models.linear.learner import LinearLearner
from chunkwise.pipeline.models.linear.model import STEP_GROWTH, Linear

STATE = {"w": np.ones(4, np.float32)}
LEARNER = LinearLearner(12, 3, 0.5)


def sparse(rows, values):
    return Delta(np.array(values, np.float32), np.array(rows, np.int32))


def merged(deltas, role=Role(Merge.TOUCHED), velocity=None, **averaging):  # noqa: B008
    """What chunks of 10 and 30 rows, and one with none, add to the state."""
    rule, roles = Averaging(**averaging), {"w": role}
    changes = [
        rule.change_of({"w": delta}, rows, STATE, roles) for delta, rows in zip(deltas, (10, 30), strict=True)
    ]
    state, _ = rule.outer_step(STATE, velocity or {}, add_changes([Change(), *changes]), roles)
    assert STATE["w"].tolist() == [1, 1, 1, 1]
    return (state["w"] - 1).tolist()


SPARSE = [sparse([0, 1], [4, 4]), sparse([1, 2], [8, 8])]
DENSE = [Delta(np.full(4, 4, np.float32)), Delta(np.full(4, 8, np.float32))]


def test_the_rules():
    assert merged(SPARSE, rule="mean") == pytest.approx([1, 7, 6, 0])
    assert merged(SPARSE, rule="touched") == pytest.approx([4, 7, 8, 0])
    assert merged(SPARSE, rule="scaled") == pytest.approx([4, 7 * 2**0.5, 8 * 1.5**0.5, 0])


def test_a_feature_that_has_settled_in_each_chunk_is_not_pushed_into_swinging():
    touching = np.full(2, 1600, np.float32)  # all 16 chunks, of 100 rows each
    factors = touching / RULES["scaled"](touching, np.array([0, 1e9]), 1600, 16)
    assert factors == pytest.approx([4, 1.5], rel=1e-3)


@pytest.mark.parametrize(("chunks", "boost"), [(8, 1), (32, 1.75), (128, 1.75)])
def test_many_chunks_that_each_use_a_feature_once_move_it_further_than_the_root(chunks, boost):
    touching = np.full(1, 100 * chunks, np.float32)
    once, uncounted = (
        touching / RULES["scaled"](touching, np.array([uses]), 100 * chunks, chunks) for uses in (chunks, 0)
    )
    assert once / uncounted == pytest.approx(boost, rel=0.05)


def test_each_array_merges_as_its_learner_declares():
    assert merged(SPARSE, Role(Merge.MEAN)) == pytest.approx([1, 7, 6, 0])
    assert merged(SPARSE, Role(Merge.SUM)) == pytest.approx([4, 12, 8, 0])
    assert merged(SPARSE, Role(Merge.KEEP)) == [0] * 4
    assert merged(DENSE, Role(Merge.MEAN)) == pytest.approx([7] * 4)
    assert merged(DENSE, Role(Merge.SUM)) == pytest.approx([12] * 4)


def test_optimizer_state_is_averaged_or_reset_and_has_no_momentum():
    role = Role(Merge.TOUCHED, is_optimizer_state=True)
    assert merged(SPARSE, role, outer_momentum=0.5) == pytest.approx([4, 7, 8, 0])
    assert merged(SPARSE, role, reset_optimizer=True) == [0] * 4


def test_outer_momentum_is_nesterovs():
    change, velocity = np.array([1, 7, 6, 0]), np.full(4, 2, np.float32)
    moved = merged(SPARSE, velocity={"w": velocity}, rule="mean", outer_momentum=0.5)
    assert moved == pytest.approx(change + 0.5 * (0.5 * velocity + change))


def test_the_tree_has_a_set_fan_in():
    tree = reduce_tree(InProcess(), "sum", lambda *parts: parts, list(range(9)), 4)
    assert tree == [(0, 1, 2, 3), (4, 5, 6, 7), 8]


@pytest.mark.parametrize("rule", ["mean", "touched", "scaled"])
def test_a_chunk_without_rows_does_not_dilute_the_mean(rule):
    inputs, labels = problem()
    parts = [(inputs[:40], labels[:40]), (inputs[40:], labels[40:])]
    with_empty = job_of(LEARNER, [*parts, (inputs[:0], labels[:0])], rule=rule)
    np.testing.assert_array_equal(final_weights(with_empty), final_weights(job_of(LEARNER, parts, rule=rule)))
    last_round = run(with_empty).records[-1].chunks
    assert [(chunk.rows, chunk.loss is None) for chunk in last_round] == [
        (10, False),
        (0, True),
        (0, True),
    ]


def test_chunks_may_lack_labels():
    inputs, labels = problem(rows=300)
    parts = [(inputs[labels == label], labels[labels == label]) for label in range(3)]
    weights = final_weights(job_of(LEARNER, parts, average_every=2))
    assert ((inputs @ weights).argmax(axis=1) == labels).mean() > 0.85


def test_a_state_or_change_that_does_not_fit_is_refused_by_name_and_shape():
    with pytest.raises(ChunkwiseError, match=r"'w' it has \(5,\), not \(4,\)"):
        check_state({"w": np.ones(5)}, STATE)
    with pytest.raises(ChunkwiseError, match=r"'v' it has \(4,\), not no such array"):
        check_state({"v": np.ones(4), **STATE}, STATE)
    with pytest.raises(ChunkwiseError, match=r"'w', of shape \(3,\), does not fit the state's \(4,\)"):
        merged([Delta(np.ones(3)), DENSE[0]])
    with pytest.raises(ChunkwiseError, match="'w'"):
        merged([sparse([4], [1]), SPARSE[0]])


def test_chunks_grow_with_the_rows_and_an_epoch_keeps_16_rounds_of_longer_steps():
    sizes = (49_999, 199_999, 25_599_999, 25_600_000, 409_600_000)
    assert list(map(default_chunks, sizes)) == [2, 4, 8, 16, 64]
    texts, tables = Schedule(step_growth=STEP_GROWTH), Linear().table_schedule()
    assert [texts.step_rows(chunks) for chunks in (2, 8, 64)] == [25_000, 25_000, 375_000]
    assert [tables.step_rows(chunks) for chunks in (8, 64)] == [60_000, 375_000]
    assert Schedule().step_rows(64) == 25_000  # A network's step is long enough as it is.
    for rows in (25_600_000, 409_600_000, 10**10):
        assert rows / default_chunks(rows) >= 16 * tables.step_rows(default_chunks(rows))
