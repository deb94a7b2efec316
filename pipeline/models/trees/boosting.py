"""One run of LightGBM, and its trees as arrays. It uses one thread, so the same rows give the same trees."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.models.trees.table import Table
from chunkwise.pipeline.predict.trees import Forest, widened
from chunkwise.pipeline.targets.losses import Loss

MANY_LABELS = 10
_PATIENCE = 30  # rounds without a gain
_FIXED = {
    "min_data_in_bin": 1,
    "feature_fraction_bynode": 0.4,
    "lambda_l2": 1.0,
    "max_delta_step": 2.0,  # A rare label's first steps would be far too long.
    "use_missing": False,
    "feature_pre_filter": False,
    "metric": "None",
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
# Each of many labels has small curves, and gets few rounds.
_FOR_MANY_LABELS = {"lambda_l2": 0.001, "min_sum_hessian_in_leaf": 0.0001, "max_delta_step": 1.0}


class Growth(NamedTuple):
    """How the trees of one run grow."""

    leaves: int
    depth: int
    rounds: int
    rate: float
    has_random_limits: bool


class Examples(NamedTuple):
    """Rows, with their features and the logits that the trees add to."""

    table: Table
    features: Array
    starts: Array

    def losses_and_chances(self, sums: Array, loss: Loss) -> tuple[Array, Array]:
        columns = np.add(self.starts, sums.reshape(self.starts.shape), dtype=np.float32, order="F")
        logits = widened(columns, self.table.labels)
        return loss.losses_and_chances(logits + self.table.priors, self.table.has_label)


def boosted(training: Examples, held_out: Examples, growth: Growth, loss: Loss, seed: int) -> Forest:
    """Add trees for as long as they help on the held-out rows. The loss is ours, so any target works."""
    table, width = training.table, training.table.width
    if not np.ptp(training.features, axis=0).any():  # LightGBM would refuse.
        return _forest_of("", width)
    weights, has_label = table.weights[:, None], table.has_label[:, -width:]

    def slopes_and_curves(sums: Array, _: object) -> tuple[Array, Array]:
        chances = training.losses_and_chances(sums, loss)[1][:, -width:]
        slopes, curves = (chances - has_label) * weights, chances * (1 - chances) * weights
        return slopes.reshape(sums.shape), curves.reshape(sums.shape)

    def held_out_loss(sums: Array, _: object) -> tuple[str, float, bool]:
        losses = held_out.losses_and_chances(sums, loss)[0]
        return "loss", float((losses * held_out.table.weights).sum()), False

    lightgbm = _lightgbm()
    settings = _FIXED | {
        "objective": slopes_and_curves,
        "num_class": width,
        "num_leaves": growth.leaves,
        "max_depth": growth.depth,
        "learning_rate": growth.rate,
        "extra_trees": growth.has_random_limits,
        "min_data_in_leaf": min(max(len(table) // 50, 1), 10 if width <= MANY_LABELS else 20),
        "seed": seed,
    }
    if width > MANY_LABELS:
        settings |= _FOR_MANY_LABELS
    booster = lightgbm.train(
        settings,
        lightgbm.Dataset(training.features, np.zeros(len(table), np.float32)),
        growth.rounds,
        valid_sets=[lightgbm.Dataset(held_out.features, np.zeros(len(held_out.table), np.float32))],
        feval=held_out_loss,
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
    )
    return _forest_of(booster.model_to_string(), width)


def joined_forests(forests: Sequence[Forest], factors: Sequence[float]) -> Forest:
    """Return the forest whose sums are theirs, each multiplied by its factor."""
    firsts = offsets_of([len(each.node_values) for each in forests]).tolist()
    moved = [
        each._replace(
            roots=each.roots + first,
            node_lefts=each.node_lefts + first,
            node_values=each.node_values * np.float32(factor),
        )
        for each, first, factor in zip(forests, firsts, factors, strict=False)
    ]
    return Forest._make(map(np.concatenate, zip(*moved, strict=True)))


def level_by_level(forest: Forest) -> tuple[Forest, int]:
    """Put all roots first, then all their children, and so on. One row then reads memory in order, which is
    much faster. Also return the depth."""
    levels = [forest.roots.reshape(-1)]
    while len(splits := levels[-1][forest.node_lefts[levels[-1]] != levels[-1]]):
        levels.append((forest.node_lefts[splits, None] + np.arange(2)).reshape(-1))
    order = np.concatenate(levels)
    places = np.argsort(order).astype(np.int32)
    features, limits, lefts, values = (each[order] for each in forest[1:])
    return Forest(places[forest.roots], features, limits, places[lefts], values), len(levels) - 1


def _lightgbm() -> Any:
    try:
        import lightgbm  # It takes a second, which only the workers need to spend.
    except OSError as error:
        raise InputError(
            f"LightGBM, which grows the trees, cannot be loaded ({error}). It needs OpenMP: run `brew "
            "install libomp` on macOS, or `apt install libgomp1` on Debian. --effort fast needs no trees."
        ) from error
    return lightgbm


def _forest_of(model: str, width: int) -> Forest:
    """Read LightGBM's text format. Its JSON takes ten times as long."""
    sections = model.partition("end of trees")[0].split("\nTree=")[1:]
    trees = [_tree_of(dict(line.split("=") for line in each.splitlines()[1:] if line)) for each in sections]
    nothing = Forest(*(np.empty(0, kind) for kind in (np.int32, np.int32, np.float32, np.int32, np.float32)))
    forest = joined_forests([nothing, *trees], [1.0] * (len(trees) + 1))
    return forest._replace(roots=forest.roots.reshape(-1, width))


def _tree_of(lines: dict[str, str]) -> Forest:
    """LightGBM numbers the splits from 0, and the leaves from -1 down. Here the root comes first, and
    the two children of each split follow."""
    features, lefts, rights = (
        np.array(lines[name].split(), np.int32) for name in ("split_feature", "left_child", "right_child")
    )
    limits, values = (np.array(lines[name].split(), np.float64) for name in ("threshold", "leaf_value"))
    nodes = np.append(0 if len(features) else -1, np.column_stack([lefts, rights]))
    splits = np.where(nodes >= 0, nodes, len(features))
    # The features have 32 bits, so the largest such number within a limit splits them alike.
    rounded = limits.clip(-3e38, 3e38).astype(np.float32)
    rounded = np.where(rounded > limits, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    return Forest(
        roots=np.zeros(1, np.int32),
        node_features=np.append(features, np.int32(0))[splits],
        node_limits=np.append(rounded, np.float32(np.inf))[splits],
        node_lefts=np.where(nodes >= 0, 1 + 2 * nodes, np.arange(len(nodes))).astype(np.int32),
        node_values=np.where(nodes >= 0, 0, values[~nodes.clip(max=-1)]).astype(np.float32),
    )
