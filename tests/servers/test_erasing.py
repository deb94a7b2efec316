"""docs/erasing.md, and then a search of the home folder for the person's text."""

import json
from pathlib import Path

import pytest
from support import manual
from support.data import tickets, write_csv
from support.homes import execute
from support.processes import FAST
from support.runs import DEFAULTS, new_run, train

from chunkwise.cli.main import main
from chunkwise.pipeline import load_model

PERSON = "zebediah"
OTHERS = tickets(300)
THEIRS = [(f"{PERSON} {text}", label) for text, label in tickets(40, seed=1)]


def places_of(text, home):
    found = (path for path in home.rglob("*") if path.is_file() and text.encode() in path.read_bytes())
    return {path.relative_to(home).parts[0] for path in found}


def test_the_pages_steps_leave_no_trace(
    registry, encoder, prefect_database, scheduler, home, run, pytestconfig, capsys
):
    source = write_csv(Path("tickets.csv"), OTHERS + THEIRS)
    here = ["--scheduler", scheduler, *FAST]
    train(source, name="routing", **DEFAULTS | {"encoder": encoder.name})
    write_csv(source, OTHERS[:100] + THEIRS)
    assert main(["train", str(source), "--name", "routing", *here]) == 3
    assert PERSON in capsys.readouterr().out and "prefect" not in places_of(PERSON, home)
    run(
        "train",
        write_csv(Path("one.csv"), [(text, PERSON) for text, _ in OTHERS]),
        "--name",
        "routing",
        *here,
        status=2,
    )
    assert places_of(PERSON, home) >= {"mlflow", "prefect", "reports", "work"}

    write_csv(source, OTHERS)
    retrain, promote, erase = manual.commands_of(pytestconfig.rootpath / "docs/erasing.md")
    assert main([*retrain.words[1:], *here]) == 3  # Their rows were a large group.
    assert "routing/3" in capsys.readouterr().out
    run("models", "accept", "routing")
    for own in ("logs/app.log", "tmp/notes.txt"):
        (home / own).write_text("The user keeps this here.")
    for command, flags in ((promote, ()), (erase, ("--work-dir", "elsewhere"))):
        run(*(word.replace("43", "3") for word in command.words[1:]), *flags)
    assert places_of("The user keeps", home) == {"logs", "tmp"}
    assert places_of(PERSON, home) == set()
    assert load_model("routing").predict(["my parcel is lost"]) == ["delivery"]
    [status] = json.loads(run("status", "--json"))["models"]
    assert (status["waiting"], status["last_run"]["version"], len(status["versions"])) == ([], 3, 1)


def test_it_refuses_to_take_what_is_in_use(registry, source, run):
    train(source)
    train(source, seed=1, promote=False)
    assert "tickets/1 is still the champion" in run("erase", "tickets", "--before", 2, status=2)
    assert "no version 9" in run("erase", "tickets", "--before", 9, status=2)
    run("models", "promote", "tickets/2")
    (live := new_run(source)).store.folder("rows", "attempt")
    assert "let all runs end" in run("erase", "tickets", "--before", 2, status=2)
    assert len(registry.versions("tickets")) == 2
    live.store.release()
    assert "Removed tickets/1." in run("erase", "tickets", "--before", 2)


@pytest.mark.parametrize(("version", "stays"), [(2, False), pytest.param(3, True, marks=pytest.mark.soak)])
def test_pruning_erases_the_rows_that_an_earlier_release_gave_prefect(
    registry, prefect_database, source, run, home, version, stays
):
    train(source)
    assert train(write_csv(Path("few.csv"), tickets(200)))["outcome"] == "held"
    train(source, seed=1, tolerance=1)
    message = f'tickets/{version} held: [rows_shrank] It ends with row 9 "{PERSON}".'
    execute(
        prefect_database,
        "INSERT INTO flow_run (id, name, flow_id, state_id) VALUES ('r', 'tickets-train-2026', 'f', 's')",
    )
    execute(
        prefect_database,
        "INSERT INTO flow_run_state (id, flow_run_id, type, name, message) "
        "VALUES ('s', 'r', 'FAILED', 'Held', ?)",
        message,
    )
    execute(  # This event has no row in `event_resources`.
        prefect_database,
        "INSERT INTO events (occurred, event, resource_id, resource, payload, received, recorded) "
        "VALUES (0, 'prefect.flow-run.Failed', 'prefect.flow-run.r', '{}', json_quote(?), 0, 0)",
        message,
    )
    assert "Removed tickets/2." in run("models", "prune", "--keep", 1)
    assert bool(places_of(PERSON, home)) == stays
