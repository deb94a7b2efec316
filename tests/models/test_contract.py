"""What every model does."""

import copy
import random
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from support.data import tickets, write_csv
from support.faults import with_fault
from support.images import stripes, write_images
from support.runs import candidate_of, first_recipe, job_for, new_run, train, weights_of
from support.sparse import run

from chunkwise.cli.main import main
from chunkwise.pipeline import load_model, steps
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.data.rows.split import VALIDATION
from chunkwise.pipeline.models.averaging.checkpoints import StoredCheckpoints
from chunkwise.pipeline.models.averaging.model import AveragedModel
from chunkwise.pipeline.models.averaging.protocol import Piece, Step
from chunkwise.pipeline.predict import MODELS, model_entry
from chunkwise.pipeline.predict.work_folder import load_trained
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store

SMALL = {"width": 16, "batch_size": 8, "epochs": 4}
# Each case has a model, a kind of input and its settings.
CASES = {
    "ftrl with l1 and delay": ("linear", "text", {"optimizer": "ftrl", "l1": 0.05, "max_delay": 2}),
    "cnn": ("cnn", "text", SMALL),
    "lstm": ("lstm", "text", SMALL),
    "bidirectional gru": ("gru", "text", {"bidirectional": True, **SMALL}),
    "own": ("branches:build", "text", SMALL),
    "mlp": ("mlp", "image", SMALL | {"width": 64}),
    "table-network": ("table-network", "table", {"batch_size": 8, "width": 16}),
    "convnet": ("convnet", "image", SMALL | {"width": 8}),
}
# Each model also runs with its defaults, on every kind of input. The networks above would take too long.
for _name, _entry in MODELS.items():
    if _name == "linear" or _name not in {case[0] for case in CASES.values()}:
        CASES |= {f"{_name} on {kind}s": (_name, kind, {}) for kind in _entry.models}
# These get an encoder from the fixture of that name.
CASES |= {
    "linear with an encoder": ("linear", "text", {"encoder": "shallow_encoder", "effort": "fast"}),
    "linear on images": ("linear", "image", {"encoder": "shallow_image_encoder", "image_size": 28}),
    "transformer on texts": (
        "transformer",
        "text",
        {"encoder": "shallow_encoder", "epochs": 1, "batch_size": 16},
    ),
}


class Case(NamedTuple):
    source: Path
    settings: dict
    inputs: list
    labels: list
    odd: list  # inputs unlike any that it was trained on

    def job(self, **settings):
        if not self.is_averaged:
            pytest.skip("This model has no learner.")
        return job_for(self.source, **self.settings | settings)

    @property
    def is_averaged(self):
        places = model_entry(self.settings["model"]).models.values()
        return all(issubclass(resolve_name(f"chunkwise.pipeline.{place}"), AveragedModel) for place in places)


def table_rows(count, seed):
    """The label follows from `plan`, unless `age` is high."""
    generator = random.Random(seed)
    cells = [
        (generator.choice([1, 2, 3, 90]) + generator.random(), generator.choice("abc")) for _ in range(count)
    ]
    return [({"age": age, "plan": plan}, "old" if age > 50 else plan) for age, plan in cells]


# Other cases show that a cluster changes nothing, so these are left to the soak.
SLOW_ON_A_CLUSTER = {"transformer on texts", "linear on images", "bidirectional gru", "lstm", "own", "mlp"}


def cases(in_soak):
    return [pytest.param(name, marks=pytest.mark.soak if name in in_soak else ()) for name in CASES]


@pytest.fixture(params=cases({"bidirectional gru"}))
def case(request, documented_network):
    model, kind, settings = CASES[request.param]
    if "encoder" in settings:
        settings = settings | {"encoder": request.getfixturevalue(settings["encoder"])}
    path = Path("rows.csv").absolute()
    if kind == "image":
        source, fresh = write_images("images", stripes(300)), stripes(60, seed=1)
        odd = [np.zeros((1, 1), np.uint8), np.ones((90, 7, 3), np.uint8)]
    elif kind == "table":
        rows = [(*cells.values(), label) for cells, label in table_rows(500, seed=0)]
        source, fresh = write_csv(path, rows, ("age", "plan", "label")), table_rows(60, seed=1)
        odd = [{"age": None, "plan": None}, {"age": -1e9, "plan": "never seen"}]
    else:
        source, fresh = write_csv(path, tickets(500)), tickets(60, seed=1, noise=0)
        odd = ["", "?", "word " * 2000]
    case = Case(source, settings | {"model": model}, *map(list, zip(*fresh, strict=True)), odd)
    return (
        case._replace(settings=case.settings | {"epochs": 4})
        if kind == "table" and case.is_averaged
        else case
    )


def test_it_learns_and_gives_the_same_valid_probabilities_alone_in_a_batch_and_exported(registry, case):
    assert train(case.source, **case.settings)["outcome"] == "promoted"
    model = load_model("tickets")
    assert np.mean(np.array(model.predict(case.inputs)) == case.labels) > 0.9

    inputs = case.inputs[:8] + case.odd
    before, probabilities = copy.deepcopy(inputs), model.predict_proba(inputs)
    np.testing.assert_equal(inputs, before)
    assert (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose([model.predict_proba([each])[0] for each in inputs], probabilities, atol=1e-4)
    assert main(["models", "export", "tickets", "exported"]) == 0
    np.testing.assert_array_equal(
        load_model("exported", trust_code=True).predict_proba(inputs), probabilities
    )


def test_the_saved_model_is_the_one_that_was_trained(case):
    # Without finishing epochs, the held-out logits come from the very weights that are saved.
    short = {"epochs": 1} if case.is_averaged else {}
    prepared = new_run(case.source, **case.settings | short | {"train_on_validation": False})
    data = steps.tokenize(prepared, steps.download(prepared))
    rows, folder = data.recipe.rows, prepared.store.folder("checkpoints", "key")
    fitted = first_recipe(data).fit(InProcess(), prepared.store, f"{folder}/attempt")
    held_out = fitted.held_out.logits()
    trained = np.column_stack([fitted.confidence.predictions(held_out.logits).logs, held_out.labels])

    model = load_trained(steps.train(prepared, data).folder)
    numbers = np.flatnonzero(rows.index()["sides"] == VALIDATION)
    saved = np.column_stack([model.predictions(rows.gather(numbers)).logs, rows.index()["labels"][numbers]])

    # A fine-tuned encoder is trained in 16 bits and served in 8.
    tolerance = 0.6 if case.settings["model"] == "transformer" else 1e-3
    # Blocks hold their rows in another order, so each row is paired with its nearest, true label included.
    distances = np.abs(saved[:, None] - trained[None]).max(axis=2)
    assert distances[linear_sum_assignment(distances)].max() < tolerance
    assert np.ptp(trained[:, :-1], axis=0).min() > 0.01, "answers this alike would match any rows"


def test_a_step_is_pure(case):
    job = case.job()
    learner, block = job.setup.learner, job.setup.load_block(job.chunks[0].train[0].location)
    state = learner.initial_state()
    before = copy.deepcopy((state, block))
    for array in state.values():
        array.flags.writeable = False
    first, again = (
        learner.local_step(state, [Piece(block, np.arange(17))], Step(8, 1.0, (1, 2))) for _ in range(2)
    )
    np.testing.assert_equal((state, block), before)
    np.testing.assert_equal(first, again)
    assert any(delta.values.any() for delta in first.deltas.values())


@pytest.mark.parametrize("case", cases(SLOW_ON_A_CLUSTER), indirect=True)
def test_the_weights_are_the_same_on_one_worker_and_on_two_of_which_one_is_killed(case, scheduler, tmp_path):
    job = case.job(chunks=3, epochs=2, average_every=4, train_on_validation=False)
    faulty_job, learner = with_fault(job, tmp_path, "kill", (2, 1, 4))
    with closing(Cluster(Settings("unused", scheduler=scheduler), Store())) as cluster:
        disturbed = run(faulty_job, cluster, StoredCheckpoints(Store().folder("checkpoints", "key")))
    assert (len(learner.victims()), len(set(learner.steps())) >= 2) == (1, True)
    assert arrays_sha256(disturbed.start.open().state) == arrays_sha256(
        run(job, InProcess()).start.open().state
    )


@pytest.mark.soak
def test_a_whole_run_gives_the_same_weights_on_a_cluster_as_in_one_process(case, scheduler, tmp_path):
    prepared = new_run(case.source, **case.settings, work_dir=tmp_path / "other")
    with closing(Cluster(Settings("unused", scheduler=scheduler), prepared.store)) as prepared.workers:
        assert candidate_of(prepared).lineage.weights_sha256 == weights_of(case.source, **case.settings)
