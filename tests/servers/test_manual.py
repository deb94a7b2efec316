"""Every page's commands, as they are written and in their order, with the real default encoder."""

import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from filelock import FileLock
from support import manual, runs
from support.data import tickets, write_csv
from support.processes import chunkwise, free_port

from chunkwise.cli.main import _parser, main

# These take minutes, gigabytes or a large download, so only the soak runs them.
HEAVY = re.compile(r"--effort best|--encoder \w+/|--model transformer|--hash-bits 2[5-9]|--workers \d\d")
WITH_THEIR_OWN_TESTS = ("tutorial.md", "tutorial-feedback.md", "erasing.md")
PAGES = [page for page in manual.pages() if page.name not in WITH_THEIR_OWN_TESTS]


def runnable(page, is_heavy):
    commands = manual.commands_of(page)
    return [each for each in commands if each.can_run and bool(HEAVY.search(str(each))) == is_heavy]


@pytest.fixture
def routing(encoder, home, common_folder, empty_registry, monkeypatch):
    """Return a function that brings in the model `routing`, for a page that does not train it."""

    def bring_in():
        made = common_folder / "routing"
        with FileLock(common_folder / "routing.lock"), monkeypatch.context() as patch:
            if not made.exists():
                shutil.copytree(home, made)
                patch.setenv("CHUNKWISE_HOME", str(made))
                for rows in (250, 300):
                    source = write_csv(made / "tickets.csv", tickets(rows))
                    runs.train(source, name="routing", tolerance=1, **runs.DEFAULTS)
        shutil.rmtree(home / "mlflow")
        shutil.copytree(made / "mlflow", home / "mlflow")

    return bring_in


@pytest.fixture
def follow(registry, routing, prefect, scheduler, capsys):
    def follow(commands):
        manual.write_files()
        uses = [each for each in commands if "routing" in each.words]
        if uses and uses[0].words[1] != "train":
            routing()
        port, printed = free_port(), ""
        with ExitStack() as servers:
            for command in commands:
                program, *arguments = (word.replace(":8000", f":{port}") for word in command.words)
                if "tickets.csv" in arguments:
                    manual.write_tickets(has_several_labels="--multi-label" in arguments)
                if arguments[0] in ("train", "score") and "--workers" not in arguments:
                    arguments += ["--scheduler", scheduler]  # A cluster of its own would double the time.
                if program == "curl":
                    subprocess.run([program, "--silent", "--fail", *arguments], check=True)
                elif arguments[0] == "serve":
                    server = servers.enter_context(chunkwise(*arguments, "--port", port := free_port()))
                    server.wait_for_log("Serving")
                elif arguments[0] != "up":  # The shared servers stand in for those.
                    status = main(arguments)
                    printed += "".join(own := capsys.readouterr())
                    assert status == 0, f"{command}\n{own.out}{own.err}"
                if arguments[0] == "schedule":
                    servers.callback(main, ["unschedule", arguments[arguments.index("--name") + 1]])
        assert not re.search(r"Training without (an|the) encoder", printed)

    return follow


@pytest.mark.parametrize(
    "page", [each for each in PAGES if runnable(each, False)], ids=lambda page: page.name
)
def test_a_page_works_as_written(page, follow):
    follow(runnable(page, False))


@pytest.mark.soak
@pytest.mark.parametrize("page", [each for each in PAGES if runnable(each, True)], ids=lambda page: page.name)
def test_its_heavy_commands_work_too(page, follow, monkeypatch):
    monkeypatch.delenv("CHUNKWISE_OFFLINE")
    follow(runnable(page, True))


def test_the_commands_that_cannot_run_here_have_real_flags():
    commands = [each for page in PAGES for each in manual.commands_of(page) if not each.can_run]
    parsed = [_parser().parse_args(each.words[1:]) for each in commands if each.words[0] == "chunkwise"]
    assert len(parsed) > 10
