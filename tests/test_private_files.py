"""Other users of the machine can open no folder or file that holds rows."""

import os
from pathlib import Path

import pytest
from support.runs import train

from chunkwise.pipeline import load_model
from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.store.outputs import Store


@pytest.fixture(autouse=True)
def generous_umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


def rights(*paths):
    return {Path(each).stat().st_mode & 0o777 for each in paths}


def test_reading_an_open_home_closes_it(registry, source, home):
    train(source)
    for folder in (home, *home.iterdir()):
        folder.chmod(0o755)
    load_model("tickets")
    assert rights(home, *home.iterdir()) == {0o700}


def test_a_home_that_holds_other_things_has_only_our_folders_closed(home):
    (home / "mlflow").mkdir(parents=True)
    (home / "holidays").mkdir()
    assert rights(home_folder("logs"), home / "mlflow") == {0o700}
    assert rights(home, home / "holidays") == {0o775}


@pytest.mark.parametrize(
    ("before", "folder", "inside"), [(None, 0o700, 0o700), (0o775, 0o775, 0o700), (0o2770, 0o770, 0o770)]
)
def test_a_work_folder_is_private_unless_its_owner_shares_it(before, folder, inside, tmp_path):
    work = tmp_path / "new/work"
    if before:
        (work / "rows").mkdir(parents=True)
        work.chmod(before)
    for kind in ("rows", "snapshots"):
        Store(str(work)).folder(kind, "attempt")
    assert (rights(work), rights(*work.iterdir())) == ({folder}, {inside})
