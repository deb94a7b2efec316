import json
from pathlib import Path

import numpy as np
import pytest
from support.data import tickets, write_csv
from support.runs import train

from chunkwise.cli.main import main
from chunkwise.pipeline import load_model
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.store.outputs import Store, digest_of
from chunkwise.pipeline.store.pruning import prune, usage


def make(store, number, kind="rows"):
    def write(folder):
        cached.write_bytes(f"{folder}/file", b"content")
        return number

    return store.make(kind, digest_of(number), int, write)


def test_an_output_is_made_once_and_again_if_it_loses_a_file():
    first = make(Store(), 1)
    assert make(Store(), 1) == first
    Path(first.url("file")).write_bytes(b"cut")
    assert files.read_bytes(make(Store(), 1).url("file")) == b"content"


def test_an_output_whose_facts_another_release_wrote_is_made_again():
    Store().make("rows", digest_of(1), dict, lambda folder: {})
    assert make(Store(), 1).facts == 1


def test_a_failed_attempt_leaves_nothing(home):
    def write(folder):
        cached.write_bytes(f"{folder}/file", b"half")
        raise OSError("lost")

    with pytest.raises(OSError, match="lost"):
        Store().make("rows", "key", int, write)
    assert Store().find("rows", "key", int) is None
    assert not [path for path in home.rglob("*") if path.is_file()]


def test_arrays_of_every_kind_map_back(tmp_path):
    arrays = {
        "a": np.arange(6, dtype=np.uint64).reshape(2, 3).T,
        "b": np.ones(3, np.float16),
        "c": np.empty((0, 0)),
    }
    save_arrays(str(tmp_path / "file"), arrays)
    for name, array in map_arrays(str(tmp_path / "file")).items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)


def test_pruning_spares_live_runs_recent_runs_and_what_is_not_ours():
    live = Store(claimant="tickets")
    outputs = [make(live, 0)]
    for number in (1, 2, 3):
        finished = Store(claimant="tickets")
        outputs.append(make(finished, number))
        finished.release()
    download = make(Store(), 4, "downloads")
    files.write_bytes(f"{live.root}/rows/notes.txt", b"the user's own")

    prune(live.root)
    assert [bool(Store().find("rows", output.key, int)) for output in outputs] == [True, False, True, True]
    assert not Path(outputs[1].folder).exists()
    assert Store().find("downloads", download.key, int)

    prune(live.root, everything=True)
    assert [bool(Store().find("rows", output.key, int)) for output in outputs] == [True, False, False, False]
    assert not Store().find("downloads", download.key, int)
    assert Path(live.root, "rows/notes.txt").exists()


@pytest.mark.soak
def test_nights_do_not_add_up_and_models_outlive_the_cache(registry, tmp_path, capsys):
    sizes = []
    for night in range(5):
        train(write_csv(tmp_path / "tickets.csv", tickets(600 + night)))
        prune(Store().root)
        sizes.append(sum(usage(Store().root).values()))
    assert sizes[-1] < 1.1 * sizes[1]

    assert main(["cache", "prune", "--all", "--json"]) == 0
    pruned = json.loads(capsys.readouterr().out)
    assert (pruned["total_bytes"], pruned["freed_bytes"]) == (0, sizes[-1])
    assert load_model("tickets").predict(["refund my invoice"]) == ["billing"]
