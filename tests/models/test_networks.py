import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support.data import tickets, vectors_text, with_shuffled_labels, write_csv
from support.images import stripes, write_images
from support.runs import candidate_of, new_run, train, weights_of
from torch import nn

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.tokens import word_keys
from chunkwise.pipeline.models.averaging.changes import add_changes
from chunkwise.pipeline.models.averaging.outer_step import Averaging
from chunkwise.pipeline.models.averaging.protocol import Delta
from chunkwise.pipeline.models.averaging.sampler import Sampler
from chunkwise.pipeline.models.neural import learner as network_learner
from chunkwise.pipeline.models.neural.optimizer import Optimizer, Stepper
from chunkwise.pipeline.predict.network import find_factory
from chunkwise.pipeline.store.array_files import map_arrays

SMALL = {"width": 8, "epochs": 1}
LAST_STEP = """
from torch import nn

class LastStep(nn.Module):
    def __init__(self, labels, embeddings, sequence_length):
        super().__init__()
        self.embedding, self.length = nn.Embedding.from_pretrained(embeddings, freeze=False), sequence_length
        self.lstm, self.output = nn.LSTM(embeddings.shape[1], 16, batch_first=True), nn.Linear(16, labels)

    def forward(self, tokens):
        padded = nn.functional.pad(tokens, (0, self.length - tokens.shape[1]))
        return self.output(self.lstm(self.embedding(padded))[0][:, -1])
"""


@pytest.mark.parametrize("name", ["adam", "sgd", "adagrad"])
def test_the_optimizers_equal_pytorchs_across_a_round(name):
    ours, theirs, inputs = nn.Linear(3, 2), nn.Linear(3, 2), torch.randn(5, 3)
    theirs.load_state_dict(ours.state_dict())
    optimizer = Optimizer(name, 0.1, 0, 0.9, l2=0.01, clip=0.5)
    kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}[name]
    reference = kind(
        theirs.parameters(), 0.1, weight_decay=0.01, **({"momentum": 0.9} if name == "sgd" else {})
    )
    shapes = [optimizer.state_shapes(*each, ()) for each in ours.named_parameters()]
    state = {key: np.zeros(shape, np.float32) for each in shapes for key, shape in each.items()}
    for _ in range(4):
        stepper = Stepper(optimizer, ours, state)
        for network in (ours, theirs):
            network.zero_grad()
            network(inputs).square().sum().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
        stepper.step(1.0)
        state = stepper.arrays()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_batch_statistics_are_those_of_all_chunks_rows_together():
    parts = [torch.randn(4000, 2) + shift for shift in (0, 10)]
    roles = network_learner.roles_of(nn.BatchNorm1d(2), Optimizer("sgd", 0.1, 0, 0, 0, 0))
    state, averaging, changes = (
        network_learner._state_of(nn.BatchNorm1d(2)),
        Averaging(outer_momentum=0.9),
        [],
    )
    for rows in parts:
        (layer := nn.BatchNorm1d(2, momentum=1.0))(rows)
        deltas = {
            name: Delta(array - state[name]) for name, array in network_learner._state_of(layer).items()
        }
        changes.append(averaging.change_of(deltas, len(rows), state, roles))
    merged = network_learner.network_arrays(averaging.outer_step(state, {}, add_changes(changes), roles)[0])
    np.testing.assert_allclose(merged["running_mean"], torch.cat(parts).mean(dim=0), rtol=1e-3)
    np.testing.assert_allclose(merged["running_var"], torch.cat(parts).var(dim=0), rtol=1e-3)
    assert merged["num_batches_tracked"].tolist() == [2]


def test_minibatches_hold_neighbours_and_an_epoch_every_row():
    sampler = Sampler(0, 10, keeps_neighbours=True)
    first, second = (
        next(sampler.rows([BlockAddress("a", 1005)], epoch, 0, range(101)))[1] for epoch in (1, 2)
    )
    assert sorted(first) == sorted(second) == list(range(1005))
    assert np.ptp(first[:1000].reshape(-1, 10), axis=1).max() < 50
    assert {frozenset(batch) for batch in first[:1000].reshape(-1, 10)} != set(
        map(frozenset, second[:1000].reshape(-1, 10))
    )


def test_embeddings_start_from_the_vectors_and_move_unless_frozen(source):
    Path("vectors.txt").write_text(vectors_text())
    word, *numbers = vectors_text().splitlines()[0].split()
    for is_frozen in (True, False):
        run = new_run(source, model="cnn", vectors="vectors.txt", freeze_embeddings=is_frozen, **SMALL)
        arrays = map_arrays(f"{candidate_of(run).folder}/weights.safetensors")
        vector = arrays["embedding.weight"][
            2 + KeyTable(arrays["vocabulary/keys"]).find(word_keys([word]))[0]
        ]
        assert (np.corrcoef(vector, np.array(numbers, float))[0, 1] > 0.99999) == is_frozen


def test_each_setting_changes_the_weights(source):
    changes = [
        {},
        {"width": 9},
        {"sequence_length": 5},
        {"dropout": 0},
        {"clip": 0.01},
        {"bidirectional": True},
    ]
    assert len({weights_of(source, model="lstm", **SMALL | each) for each in changes}) == len(changes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 8}, "--width does not apply to the model linear"),
        ({"model": "cnn", "bidirectional": True}, "--bidirectional does not apply"),
        ({"model": "convnet"}, "does not take texts"),
        ({"model": "faulty:missing"}, "cannot be imported.*missing"),
        ({"model": "faulty:greedy"}, "cannot be built from the arguments labels"),
        ({"model": "faulty:wide"}, r"gave the shape \(\d+, \d+, 3\), and the logits must be \(\d+, 4\)"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(source, settings, message):
    Path("faulty.py").write_text(
        "from torch import nn\ndef greedy(more): pass\n"
        "def wide(vocabulary_size): return nn.Embedding(vocabulary_size, 3)"
    )
    sys.modules.pop("faulty", None)
    with pytest.raises(InputError, match=message):
        weights_of(source, **settings)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_refused(source):
    with pytest.raises(InputError, match="no GPU"):
        weights_of(source, model="cnn", device="cuda")


def test_without_pytorch_the_install_command_is_given(source, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["train", str(source), "--model", "lstm"]) == 2
    assert 'pip install "chunkwise[neural]"' in capsys.readouterr().err


def test_own_code_is_part_of_the_training_key_and_an_export_imports_it_only_if_told(
    registry, source, documented_network, capsys
):
    assert [train(source, model=documented_network, epochs=2)["version"] for _ in range(2)] == [1, 1]
    Path("branches.py").write_text(Path("branches.py").read_text().replace("nn.ReLU()", "nn.Softplus()"))
    assert train(source, model=documented_network, epochs=2)["version"] == 2
    assert main(["models", "export", "tickets", "exported"]) == 0
    del sys.modules["branches"]
    assert main(["predict", "exported", "--text", "parcel"]) == 2
    assert "--trust-code" in capsys.readouterr().err
    assert "branches" not in sys.modules
    assert main(["predict", "exported", "--text", "parcel", "--trust-code"]) == 0


def test_a_network_faces_a_linear_champion_but_not_one_of_other_inputs(registry, source):
    train(source)
    assert train(source, model="cnn", **SMALL)["comparison"]["version"] == 1
    with pytest.raises(InputError, match="another --name"):
        train(write_images("images", stripes(90)), **SMALL)


def test_shuffled_labels_are_stuck(registry, logged):
    source = write_csv(Path("noise.csv"), with_shuffled_labels(tickets(1000)))
    result = train(source, model="cnn", width=32)
    assert (result["outcome"], result["version"], result["checks"]) == ("held", None, ["stuck"])
    assert "labels may not belong" in result["reason"]
    assert (logged.text.count("Epoch"), registry.versions("tickets")) == (3, [])
    assert json.dumps(train(source, model="cnn", width=32)) == json.dumps(result)


def test_a_network_that_reads_the_padding_is_stuck(registry, source):
    Path("last_step.py").write_text(LAST_STEP)
    result = train(source, model="last_step:LastStep", sequence_length=300)
    assert "after 3 epochs" in result["reason"]
    assert "last step of padded text" in result["reason"]


@pytest.mark.soak
def test_a_slow_but_healthy_run_is_left_alone(registry, logged):
    source = write_csv(Path("rows.csv"), tickets(1000))
    result = train(source, model="lstm", width=16, learning_rate=3e-4, epochs=12)
    epochs = load_epochs(registry)
    assert epochs[2]["loss"] > 0.9 * epochs[2]["chance_loss"]
    assert (result["outcome"], len(epochs)) == ("promoted", 12)


def load_epochs(registry):
    return json.loads(registry.fetch(registry.aliased("tickets"), "lineage.json").read_text())["training"][
        "epochs"
    ]


def test_a_users_network_is_found_again_after_it_has_moved(documented_network):
    _, digest = find_factory(documented_network, str(Path.cwd()))
    Path("moved").mkdir()
    Path("branches.py").rename("moved/branches.py")
    assert find_factory(documented_network, str(Path("moved").absolute()))[1] == digest
