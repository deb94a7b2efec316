"""The manual names real flags, and its commands work in a shell where none of our variables is set."""

import re
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.settings import Settings

ROOT = Path(__file__).parents[1]
FLAG = re.compile(r"--[a-z][\w-]*")


def code_of(page):
    """Return its blocks of code, and the code within its sentences."""
    return ["".join(each) for each in re.findall(r"(?s)```\w*\n(.*?)```|`([^`\n]+)`", page.read_text())]


def test_no_command_reads_a_variable_that_it_has_not_set():
    seen = set()
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for code in code_of(page):
            # A use with a default, as in ${NAME:-x}, does not match.
            for use in re.finditer(r"\$([A-Za-z_]\w*)|\$\{(\w+)\}", code):
                seen.add(name := use[1] or use[2])
                is_set = name in ("HOME", "PWD", "PATH") or f"{name}=" in code[: use.start()]
                assert is_set, f"{page.name} uses {use[0]} without setting it"
    assert seen


def test_the_backup_finds_the_default_home(tmp_path, monkeypatch):
    monkeypatch.delenv("CHUNKWISE_HOME")
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "with space"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for name in ("mlflow", "prefect"):
        (home_folder(name) / "db").touch()
    [backup] = (block for block in code_of(ROOT / "docs/backups.md") if "tar -czf" in block)
    subprocess.run(["sh", "-euc", backup], check=True)
    with tarfile.open("chunkwise-home.tar.gz") as archive:
        assert {"mlflow/db", "prefect/db"} <= set(archive.getnames())


@pytest.fixture
def reference(monkeypatch):
    """The page of commands, as the site has it."""
    monkeypatch.setenv("COLUMNS", "80")  # The hook sets it too, and this undoes that.
    hooks = runpy.run_path(ROOT / "docs/hooks.py")
    return hooks["on_page_markdown"]((ROOT / "docs/commands.md").read_text())


def test_the_reference_has_the_subcommands_and_every_setting(reference):
    sections = dict(section.split("\n", 1) for section in reference.split("\n## ")[1:])
    assert {"train", "unschedule", "models prune", "cache show"} <= sections.keys()
    assert [each.flag for each in Settings.declared() if f"  {each.flag}" not in sections["train"]] == []


def test_the_manual_names_no_flag_that_the_commands_lack(reference):
    of_other_programs = {"--build-arg", "--env-manager", "--memory-limit", "--oaa", "--prefer-binary"}
    known = set(FLAG.findall(reference)) | of_other_programs
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        if page.name != "development.md":  # It names the flags of tools, and of its own examples.
            prose = re.sub(r"(?s)```.*?```", "", page.read_text())
            assert not set(FLAG.findall(prose)) - known, page.name
