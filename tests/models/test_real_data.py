"""Each network, briefly, on real data. The full runs are benchmarks."""

from pathlib import Path

import pytest
from support.runs import candidate_of, new_run

from chunkwise.pipeline import steps

pytestmark = pytest.mark.soak

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def accuracy(source, **settings):
    run = new_run(source, train_on_validation=False, report_examples=False, **settings)
    return steps.validate(run, candidate_of(run)).test.accuracy


@pytest.mark.parametrize("model", ["cnn", "lstm", "gru"])
def test_text(real_data, model):
    assert accuracy(real_data / "banking77/train.csv", model=model, epochs=2) > 0.6


def test_convnet_on_cifar(real_data):
    assert accuracy(real_data / "cifar10-subset.tar.gz", epochs=1, width=16) > 0.35


@pytest.mark.skipif(not FASHION.is_dir(), reason=f"no {FASHION}")
def test_mlp_on_fashion_mnist():
    assert accuracy(FASHION, model="mlp", epochs=1, batch_size=128, width=64) > 0.78
