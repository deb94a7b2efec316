"""The gate needs only the files of earlier versions. Here those lie in plain folders."""

import shutil
from pathlib import Path

import pytest
from support.data import relabelled, tickets, write_csv
from support.runs import candidate_of, new_run

from chunkwise.pipeline.gate.judging import judge
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.gate.verdict import decide
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.registry import Version, connection
from chunkwise.pipeline.registry.version_files import write_version_files

WEAK = {"max_features": 40}


class Folders:
    def __init__(self):
        self.stored, self.champion = [], None

    def versions(self, name, **tags):
        return [each for each in self.stored if tags.items() <= each.tags.items()]

    def version(self, name, number):
        return self.stored[number - 1]

    def aliased(self, name):
        return self.champion

    def notes(self, name):
        return {}

    def fetch(self, version, name, may_change=False):
        return self.locator(version)(name)

    def locator(self, version):
        return Path(version.run_id).joinpath

    def night(self, rows, **settings):
        candidate = candidate_of(new_run(write_csv(Path("export.csv").absolute(), rows), **settings))
        assessment = judge(self, candidate, GateSettings(), may_quote=True)
        verdict, number = decide("tickets", assessment, GateSettings()), len(self.stored) + 1
        folder = shutil.copytree(candidate.folder, Path(f"version-{number}"))
        write_version_files(folder, candidate.lineage, KnownRows.of(candidate.rows), assessment)
        self.stored.append(Version("tickets", number, str(folder), 0, [], {"outcome": verdict.outcome}))
        if verdict.outcome == "promoted":
            self.champion = self.stored[-1]
        return verdict


def test_the_gate_promotes_keeps_and_holds(monkeypatch, home):
    monkeypatch.setattr(connection, "connect", lambda: pytest.fail("MLflow was asked"))
    folders, rows = Folders(), tickets(1500)
    first, better, worse = (folders.night(rows, **each) for each in (WEAK, {}, WEAK))
    assert first.outcome == "promoted"
    assert (better.outcome, "Better than the champion, version 1" in better.reason) == ("promoted", True)
    assert (worse.outcome, "Worse than the champion, version 2" in worse.reason) == ("kept", True)
    swapped = folders.night(relabelled(rows, {"login": "repair", "repair": "login"}))
    assert (swapped.outcome, swapped.checks) == ("held", ["labels_changed", "champion_dropped"])
    assert not (home / "mlflow").exists()
