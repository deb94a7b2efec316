"""The `demo` source: docstrings of the installed standard library, labelled by package."""

import ast
import json
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

PACKAGES = ("asyncio", "email", "http", "importlib", "logging", "unittest", "urllib", "xml")
_SHORTEST_WORDS = 6
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def write_docstrings(target: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    with target.open("w", encoding="utf-8") as file:
        for package in PACKAGES:
            for text in _docstrings(library / package):
                file.write(json.dumps({"text": text, "label": package}) + "\n")


def _docstrings(package: Path) -> Iterator[str]:
    for path in sorted(package.rglob("*.py")):
        if "test" in path.relative_to(package).parts:
            continue
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            text = ast.get_docstring(node) if isinstance(node, _DOCUMENTED) else None
            if text and len(text.split()) >= _SHORTEST_WORDS:
                yield text
