"""The commands that start no server."""

import json
import subprocess
import sys

import pytest
from support.runs import train


def test_check_agrees_with_training(trained, run, source):
    result = json.loads(run("check", source, "--json"))
    assert (result["rows"], result["split"], result["fingerprint"]) == (
        600,
        trained["rows"],
        trained["fingerprint"],
    )
    assert "billing" in run("check", source)


def test_models_list_and_show(registry, source, run):
    assert json.loads(run("models", "list", "--json")) == []
    results = [train(source), train(source, max_features=40), train(source, name="other")]
    listed = [
        (each["name"], each["version"], each["aliases"])
        for each in json.loads(run("models", "list", "--json"))
    ]
    assert listed == [("other", 1, ["champion"]), ("tickets", 1, ["champion"]), ("tickets", 2, [])]
    shown = json.loads(run("models", "show", "tickets/2", "--json"))
    assert (shown["reason"], shown["settings"]["max_features"]) == (results[1]["reason"], 40)
    assert results[0]["weights_sha256"] in run("models", "show", "tickets")
    assert "tickets/2" in run("models", "list")


def test_none_of_them_imports_prefect_or_dask(trained, source):
    commands = [
        ["predict", "tickets", "--text", "a"],
        ["evaluate", "tickets", str(source)],
        ["models", "list"],
        ["models", "show", "tickets"],
    ]
    program = (
        f"import sys; from chunkwise.cli.main import main; assert not any(map(main, {commands!r}));"
        "print([name for name in ('prefect', 'dask', 'distributed') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1] == "[]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing.csv", "missing.csv: no such file"),
        ("train tickets.csv --label-column queue", "no column 'queue'"),
        ("train tickets.csv --vectors glove.7B", "--vectors"),
        ("train tickets.csv --chunks 0", "--chunks must be at least 1"),
        ("train tickets.csv --config missing.toml", "--config"),
        ("train tickets.csv --model forest", "--model must be one of linear"),
        ("train tickets.csv --model nowhere:factory", "cannot be imported"),
        ("train", "No source"),
        ("predict tickets --text a", "no model named 'tickets'"),
        ("predict tickets", "Give one of"),
    ],
)
def test_obvious_bad_input_is_refused_before_anything_is_written(source, home, run, arguments, message):
    assert message in run(*arguments.split(), status=2)
    assert not home.exists()


INTERRUPTED_IN_A_FINALIZER = """
import signal, sys, time
from chunkwise.cli import cache, main

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

cache._report = lambda options: [bool(Finalized()), time.sleep(30)] and 0
sys.argv = ["chunkwise", "cache", "show"]
main.run()
"""


def test_a_ctrl_c_that_strikes_during_a_finalizer_is_not_lost():
    ended = subprocess.run([sys.executable, "-c", INTERRUPTED_IN_A_FINALIZER], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "Interrupted.\n")


INTERRUPTED_AT_EXIT = """
import logging, signal, sys
from chunkwise.cli import main

logging.disable = lambda: signal.raise_signal(signal.SIGINT)  # It is called on the way out.
sys.argv = ["chunkwise", "check", "missing.csv"]
main.run()
"""


def test_a_ctrl_c_after_the_work_changes_neither_the_status_nor_the_message():
    ended = subprocess.run([sys.executable, "-c", INTERRUPTED_AT_EXIT], capture_output=True, text=True)
    [message] = ended.stderr.splitlines()
    assert (ended.returncode, "missing.csv" in message) == (2, True)
