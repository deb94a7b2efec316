"""The profile that a release stored for its champion still guards the next night."""

import json
from pathlib import Path

import pytest
from support import release
from support.data import tickets, write_csv
from support.runs import train
from support.tables import MEMBER_COLUMNS, MEMBER_FIELDS, members

from chunkwise.pipeline import InputError
from chunkwise.pipeline.registry.versions import Registry

RELEASES = Path(__file__).parents[1] / "release"


@pytest.mark.parametrize("name", ["be5241e", "027ac55"])
def test_markup_is_held_beside_the_champion_of_a_release(home, name):
    release.restore_registry(RELEASES / name / "registry.tar.xz", home)
    rows = tickets(500, noise=0.3)
    marked_up = rows[:400] + [(f"<p>{text}</p>", label) for text, label in rows[400:]]
    result = train(write_csv(Path("broken.csv"), marked_up))
    assert "inputs_changed" in result["checks"]
    assert "100% of the rows have '/', against 0% before" in result["reason"]
    assert train(write_csv(Path("sound.csv"), rows))["checks"] == []


@pytest.mark.parametrize(("column", "value"), [("visits", 900), ("visits", ""), ("cover", "platinum")])
def test_a_column_is_compared_with_the_profile_of_a_release(home, column, value):
    release.restore_registry(RELEASES / "027ac55/history.tar.xz", home)
    rows, at = members(800), MEMBER_COLUMNS.index(column)
    broken = rows[:600] + [(*row[:at], value, *row[at + 1 :]) for row in rows[600:]]
    result = train(write_csv(Path("broken.csv"), broken, MEMBER_COLUMNS), name="members", **MEMBER_FIELDS)
    assert ("inputs_changed" in result["checks"], f"{column!r}" in result["reason"]) == (True, True)


def test_a_newer_form_is_refused(registry, source):
    train(source)
    path = Registry().fetch(registry.aliased("tickets"), "validation.json")
    assert json.loads(path.read_text())["format_version"] == 2
    path.write_text('{"format_version": 3}')
    with pytest.raises(InputError, match=r"validation\.json has format version 3.*upgrade"):
        train(source, seed=1)
