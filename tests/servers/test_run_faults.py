"""Faults that strike the whole command."""

import resource
import signal

import psutil
import pytest
from support.processes import start_training, wait_for
from support.runs import weights_of

SLOW = ("--chunks", 3, "--average-every", 6, "--epochs", 2)


@pytest.fixture
def undisturbed(source, tmp_path):
    return weights_of(source, chunks=3, average_every=6, epochs=2, work_dir=tmp_path / "undisturbed")


@pytest.mark.soak
def test_a_killed_scheduler_is_replaced_and_training_goes_on_from_the_checkpoint(
    prefect, registry, source, undisturbed
):
    with start_training(source, *SLOW, "--workers", 2) as command:
        command.wait_for_log("Epoch 1")
        command.member("local_scheduler").kill()
        assert command.result()["weights_sha256"] == undisturbed
        assert "The train step failed and will be retried (1 of 3). The Dask scheduler" in command.stderr
        assert "Resuming from the checkpoint" in command.stderr
        assert command.stderr.count("Epoch 1") == 1
        command.assert_nothing_is_left()
    wait_for(lambda: prefect.task_runs(prefect.latest_run()).get("train", {}).get("run_count") == 2)


@pytest.mark.soak
def test_sigkill_in_every_step_is_resumed(prefect, registry, source, web, home, undisturbed):
    url, web.faults = web.serve("/tickets.csv", source.read_bytes()), ["stall"]
    # For each step: a sign that it has begun, and what it leaves when it has ended.
    moments = [
        (lambda command: web.stalled.is_set(), "work/snapshots/*.json"),
        (lambda command: "Dask dashboard" in command.stderr, "work/features/*.json"),
        (lambda command: "Epoch 1" in command.stderr, "work/trained/*.json"),
        (lambda command: list(home.glob("work/trained/*.json")), "mlflow/artifacts/tickets"),
        (lambda command: list(home.glob("mlflow/artifacts/tickets/*")), "reports/*"),
    ]
    for has_begun, product in moments:
        with start_training(url, *SLOW, "--workers", 1) as command:
            wait_for(lambda: has_begun(command), what=lambda: command.stderr)  # noqa: B023
            psutil.Process(command.process.pid).kill()
            assert command.process.wait() == -signal.SIGKILL
            assert not list(home.glob(product))
            command.assert_nothing_is_left()
    with start_training(url, *SLOW, "--workers", 1) as command:
        result = command.result()
        assert "Resuming: the last run of tickets was killed" in command.stderr
        assert "Epoch" not in command.stderr
    assert (result["outcome"], result["version"], result["weights_sha256"]) == ("promoted", 1, undisturbed)


@pytest.mark.soak
def test_a_full_disk_gives_a_clear_error_and_spoils_nothing(prefect, registry, source, home):
    def limit_file_size():  # enough for the rows, and not for the blocks that a worker writes
        resource.setrlimit(resource.RLIMIT_FSIZE, (55_000, 55_000))

    expected = weights_of(source, chunks=1, work_dir="undisturbed")
    # Under the limit, Python 3.11 would leave cut-off bytecode files, which break every later import.
    limited = {"preexec_fn": limit_file_size, "PYTHONDONTWRITEBYTECODE": 1}
    with start_training(source, "--chunks", 1, "--workers", 1, **limited) as command:
        assert "The disk is full" in command.finish(1).stderr
        assert "work/scratch" in command.stderr or "work/features" in command.stderr
        assert "retried" not in command.stderr
    assert not [path for path in home.glob("work/features/**/*") if path.is_file()]
    assert weights_of(source, chunks=1) == expected
