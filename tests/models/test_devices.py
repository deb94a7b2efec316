"""What can be shown of the GPU path without a GPU."""

import os
import subprocess
import sys

import pytest
import torch

from chunkwise.pipeline import InputError
from chunkwise.pipeline.predict.architectures import GridMeans
from chunkwise.pipeline.predict.devices import exclusive_torch

# It leaves out PyTorch, whose import would take most of the time.
_WORKER = (
    "import sys; sys.modules['torch'] = sys;"
    "from chunkwise.pipeline.predict.devices import place_on_this_machine as place;"
    "print(place()[0], flush=True); input()"
)


def test_each_worker_of_a_machine_has_its_own_number_and_a_replacement_gets_the_free_one(tmp_path):
    workers = []

    def start(**environment):
        environment = os.environ | {"TMPDIR": str(tmp_path)} | environment
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        workers.append(subprocess.Popen([sys.executable, "-c", _WORKER], env=environment, **pipes))
        return int(workers[-1].stdout.readline())

    try:
        assert [start(), start(), start(CUDA_VISIBLE_DEVICES="1,0")] == [0, 1, 0]
        workers[0].kill()
        workers[0].wait()
        assert start() == 0
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


def test_the_callers_random_state_is_left_alone(monkeypatch):
    seeded_gpus = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded_gpus.append)
    before = torch.get_rng_state()
    draws = []
    for _ in range(2):
        with exclusive_torch(1, 2):
            draws.append(torch.rand(3))
    assert torch.equal(*draws)
    assert (torch.equal(torch.get_rng_state(), before), seeded_gpus) == (True, [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cublas_is_configured_before_cuda_is_first_asked(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(InputError, match="no GPU"), exclusive_torch(0, device="cuda"):
        pass
    assert os.environ == {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}


@pytest.mark.parametrize("shape", [(8, 8), (5, 7), (32, 4)])
def test_pooling_by_products_equals_pytorchs_layer(shape):
    images = torch.rand(2, 3, *shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    ours, theirs = GridMeans(4, 3).by_products(images), torch.nn.AdaptiveAvgPool2d((4, 3))(images)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), images) for each in (ours, theirs)))
