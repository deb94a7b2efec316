"""The threshold for --target-precision, where the rows have a time."""

import numpy as np
from support.data import tickets, write_csv
from support.runs import candidate_of, new_run

from chunkwise.pipeline import load_model
from chunkwise.pipeline.targets.routing import NEVER_SURE, routing_threshold


def answers(overconfidence, seed=0):
    """Return the confidence, the truth and the time of one row for each of these."""
    random, count = np.random.default_rng(seed), len(overconfidence)
    confidence = random.uniform(0.5, 1, count)
    is_right = random.random(count) > (1 - confidence) * overconfidence
    return np.stack([confidence, is_right, np.arange(count)])


def threshold_of(held_out, target):
    return routing_threshold(held_out[0], held_out[1], target, *held_out[2:])


def test_the_target_holds_on_rows_like_the_latest():
    held_out, (confidence, is_right, _) = (
        answers(np.repeat([0.5, 1.5], [6000, 2000])),
        answers(np.full(50_000, 1.5), 1),
    )
    timeless, timed = (threshold_of(each, 0.9).threshold for each in (held_out[:2], held_out))
    assert is_right[confidence >= timeless].mean() < 0.85
    assert 0.9 < is_right[confidence >= timed].mean() < 0.95
    assert threshold_of(held_out[:, ::-1], 0.9).threshold == timed


def test_easy_latest_rows_do_not_lower_the_threshold():
    held_out = answers(np.repeat([1.5, 0.2], [6000, 2000]))
    assert threshold_of(held_out, 0.9) == threshold_of(held_out[:2], 0.9)


def test_the_warning_says_if_only_the_latest_rows_fall_short(logged):
    held_out = answers(np.zeros(8000))
    held_out[1, -2000::5] = 0
    assert threshold_of(held_out, 0.9).threshold == NEVER_SURE
    assert "on the 2,000 latest validation rows" in logged.text


def test_a_run_chooses_by_the_times_of_its_validation_rows(tmp_path):
    """Both runs have the same sides. They differ in whether the hard validation rows are the latest."""
    early, easy, hard, late = (
        tickets(count, seed, noise=noise)
        for seed, (count, noise) in enumerate([(4800, 0.2), (300, 0), (300, 0.5), (600, 0.2)])
    )

    def threshold(rows):
        timed = [(*row, 10**9 + at) for at, row in enumerate(rows)]
        source = write_csv(tmp_path / "timed.csv", timed, ("text", "label", "time"))
        folder = candidate_of(new_run(source, time_column="time", target_precision=0.8, epochs=1)).folder
        return load_model(folder).description.routing.threshold

    assert threshold(early + easy + hard + late) > threshold(early + hard + easy + late)
