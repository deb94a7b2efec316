"""`--help` is short enough to read, and `--help-all` leaves nothing out."""

import re
import shlex

import pytest
from support.release import flags_in

from chunkwise.cli.main import _parser, main
from chunkwise.pipeline.settings import Settings

WITH_SETTINGS = ("check", "train", "predict", "score", "evaluate", "drift", "suggest", "split", "schedule")


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def printed(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
        return capsys.readouterr().out

    return printed


def test_the_help_of_every_command_fits_sixty_lines_and_its_examples_parse(printed):
    commands = re.findall(r"^    (\w+)", printed("--help"), re.MULTILINE)
    assert set(commands) > set(WITH_SETTINGS)
    for command in commands:
        lines = printed(command, "--help").splitlines()
        assert len(lines) <= 60, command
        assert max(map(len, lines)) <= 80, command
        for example in (line for line in lines if line.startswith("  chunkwise ")):
            _parser().parse_args(shlex.split(example, comments=True)[1:])


@pytest.mark.parametrize("command", WITH_SETTINGS)
def test_help_names_help_all_which_adds_the_other_flags(command, printed):
    short, whole = set(flags_in(printed(command, "--help"))), set(flags_in(printed(command, "--help-all")))
    assert "--help-all" in short
    assert short < whole
    assert "--query" in whole - short


def test_train_shows_a_dozen_settings_with_examples_and_then_all_of_them(printed):
    settings = {each.flag for each in Settings.declared() if not each.is_required}
    short, whole = printed("train", "--help"), printed("train", "--help-all")
    assert {"--name", "--label-column", "--effort"} < settings & set(flags_in(short))
    assert len(settings & set(flags_in(short))) <= 12
    assert "examples:\n  chunkwise train " in short
    assert settings < set(flags_in(whole))
    assert "\nwhere it runs:\n" in whole and "where it runs" not in short


def test_a_flag_that_help_hides_still_works():
    assert _parser().parse_args(["train", "tickets.csv", "--epochs", "3"]).epochs == 3
