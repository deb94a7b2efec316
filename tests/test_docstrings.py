"""The docstrings that the manual's Python reference shows: their parameters and their examples."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.runs import train

from chunkwise import pipeline
from chunkwise.pipeline.predict.classifier import Classifier

PUBLIC = [*(getattr(pipeline, name) for name in pipeline.__all__), Classifier]
FUNCTIONS = [each for each in PUBLIC if inspect.isfunction(each)]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_documents_each_parameter_and_has_an_example(function):
    text = inspect.getdoc(function)
    arguments = re.search(r"^Args:\n(.*?)\n\n", text, re.DOTALL | re.MULTILINE)[1]
    documented = re.findall(r"^    \**(\w+):", arguments, re.MULTILINE)
    assert documented == list(inspect.signature(function).parameters)
    assert f"{function.__name__}(" in text.partition("Examples:")[2]


def test_the_examples_print_what_they_show(registry, source):
    """An example may use tickets.csv, new.csv and the model `routing`. It imports what it needs."""
    write_csv(Path("new.csv"), tickets(200, seed=1))
    train(source, name="routing", out_of_scope=True)
    runner, report = doctest.DocTestRunner(), []
    for public in PUBLIC:
        for docstring in doctest.DocTestFinder().find(public, globs={}):
            runner.run(docstring, out=report.append)
    assert not runner.failures, "".join(report)
    assert runner.tries >= len(FUNCTIONS)


def test_the_reference_shows_every_public_name(pytestconfig):
    shown = re.findall(r"^::: .*\.(\w+)$", (pytestconfig.rootpath / "docs/api.md").read_text(), re.MULTILINE)
    assert {each.__name__ for each in PUBLIC} <= set(shown)
