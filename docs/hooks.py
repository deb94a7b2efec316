"""What MkDocs adds to the pages of this folder: the README, the changelog and each command's help."""

import contextlib
import io
import os
import re
from pathlib import Path

from mkdocs.structure.files import File

from chunkwise.cli.main import main

ROOT = Path(__file__).parents[1]
OUTSIDE = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
COMMANDS_MARK = "`make docs` adds every command's options here."


def on_files(files, config):
    for name, page in OUTSIDE.items():
        files.append(File.generated(config, page, content=(ROOT / name).read_text()))
    return files


def on_page_markdown(markdown, **context):
    """Links are written for the repository, where the README lies one folder above the other pages."""
    markdown = markdown.replace("](docs/", "](")
    for name, page in OUTSIDE.items():
        markdown = markdown.replace(f"](../{name}", f"]({page}").replace(f"]({name}", f"]({page}")
    if COMMANDS_MARK in markdown:
        os.environ["COLUMNS"] = "80"  # argparse would take the width of the terminal.
        markdown = markdown.replace(COMMANDS_MARK, "\n".join(_sections()))
    return markdown


def _sections(*command):
    """Yield a section for a command, or for each of its subcommands."""
    text = _printed(*command, "--help")
    subcommands = re.findall(r"^    (\w+)", text, re.MULTILINE)
    for name in subcommands:
        yield from _sections(*command, name)
    if not subcommands:
        if "--help-all" in text:
            text = _printed(*command, "--help-all")
        yield f"## {' '.join(command)}\n\n```text\n{text}```\n"


def _printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main(arguments)
    return output.getvalue()
