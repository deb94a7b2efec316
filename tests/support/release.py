"""The data, runs and commands by which a release is pinned. `tests/release/pin.py` records what a release
makes of them, and the tests beside it expect the same of today's code."""

import platform
import re
import shutil
import sqlite3
from contextlib import closing
from importlib import metadata
from pathlib import Path

import numpy as np

from support.data import tagged, tickets, vectors_text, with_joined_labels, write_csv
from support.images import stripes, write_images
from support.tables import MEMBER_COLUMNS, MEMBER_FIELDS, clicks, members, write_log

_SMALL = {"width": 8, "epochs": 2, "batch_size": 8}
_FIELDS = {"numeric_columns": "age", "categorical_columns": "plan"}
# Each run has its source, the file that its model then labels, and its settings.
RUNS = {
    "text": ("texts.csv", "new.csv", {"vectors": "vectors.txt", "strip_mail": True, "target_precision": 0.8}),
    "corpus": ("texts.csv", "new.csv", {"vectors": "corpus", "char_ngrams": 3, "class_weight": "balanced"}),
    "table": ("table.csv", "table.csv", {**_FIELDS, "weight_column": "weight", "hash_bits": 8}),
    "clicks": ("clicks.txt", "clicks.txt", {"optimizer": "ftrl", "l1": 0.5, "max_delay": 1, "chunks": 3}),
    "libsvm": ("sparse.libsvm", "sparse.libsvm", {"batch_size": "all", "epochs": 20}),
    "cnn": ("texts.csv", "new.csv", {"model": "cnn", "vectors": "vectors.txt", **_SMALL}),
    "lstm": ("texts.csv", "new.csv", {"model": "lstm", "vectors": "vectors.txt", **_SMALL}),
    "gru": ("texts.csv", "new.csv", {"model": "gru", "bidirectional": True, **_SMALL}),
    "mlp": ("images", "new-images", {"model": "mlp", **_SMALL}),
    "convnet": ("images", "new-images", {**_SMALL, "width": 4}),
}
EXPORTED = ("text", "table", "clicks", "lstm", "convnet")

# The registry holds a promoted, a kept and a held version. A fourth night follows the upgrade.
NIGHTS = ({"max_features": 300}, {"max_features": 30}, {"max_features": 200, "min_accuracy": 1})
NEXT_NIGHT = ("more-texts.csv", {"max_features": 400})
CHECKPOINTED = {"max_features": 60, "average_every": 8, "epochs": 3, "patience": 3, "outer_momentum": 0.3}

# These run in order on that registry, each with --json.
COMMANDS = (
    "check texts.csv --test new.csv",
    "check table.csv --numeric-columns age --categorical-columns plan",
    "check clicks.txt",
    "check images",
    "split texts.csv parts --format csv",
    "predict tickets/2 new.csv --top 2",
    "evaluate tickets new.csv --against tickets/2 --slice-column label",
    "models list",
    "models show tickets/2",
    "models export tickets exported",
    "models promote tickets/2",
    "models rollback tickets",
    "cache prune --all",
    "cache show",
)

# The first release had none of what follows, so only the later ones have `production.json`.
LATER_RUNS = {
    "encoder": ("texts.csv", "new.csv", {"encoder": "./tiny-encoder", "out_of_scope": True}),
    "tags": ("tags.csv", "new.csv", {"multi_label": True, "max_features": 100}),
    "members": ("members-600.csv", "new-members.csv", MEMBER_FIELDS),
}
# After the first night of `members`, one more is promoted and one is held. Then comes a rollback.
MEMBER_NIGHTS = (("members-900.csv", MEMBER_FIELDS | {"tolerance": 1}), ("members-300.csv", MEMBER_FIELDS))


def write_sources():
    """Write every source into the current folder."""
    for name, rows in (("texts", 400), ("more-texts", 500)):
        write_csv(Path(f"{name}.csv"), tickets(rows, noise=0.3))
    write_csv(Path("new.csv"), tickets(12, seed=1, noise=0.3))
    Path("vectors.txt").write_text(vectors_text())
    table = [(*row, n % 70 or "", "abc"[n % 3], 1 + n % 2) for n, row in enumerate(tickets(300, noise=0.3))]
    write_csv(Path("table.csv"), table, ("text", "label", "age", "plan", "weight"))
    write_log(Path("clicks.txt"), clicks(1500))
    Path("sparse.libsvm").write_text("".join(f"{n % 3} {n % 3}:2.5 {3 + n % 41}:{n}\n" for n in range(300)))
    write_images("images", stripes(150))
    write_images("new-images", stripes(6, seed=1, side=20))
    write_csv(Path("tags.csv"), with_joined_labels(tagged(300)))
    for rows in (300, 600, 900, 1200):
        write_csv(Path(f"members-{rows}.csv"), members(rows), MEMBER_COLUMNS)
    write_csv(Path("new-members.csv"), members(200, seed=1), MEMBER_COLUMNS)


def estimator_inputs(seed):
    """Return the inputs and labels for each pickled estimator."""
    texts, labels = zip(*tickets(60, seed), strict=True)
    numbers = np.random.default_rng(seed).normal(size=(60, 3))
    return {"texts": (list(texts), list(labels)), "numbers": (numbers, numbers.argmax(axis=1))}


def restore_registry(archive, home):
    """Put the registry that a release wrote into `home`. Its paths still name the home that it came from."""
    shutil.unpack_archive(archive, home / "mlflow")
    with closing(sqlite3.connect(home / "mlflow/mlflow.db")) as database:
        database.executescript((home / "mlflow/mlflow.sql").read_text())


def flags_of(settings):
    flags = [(f"--{name.replace('_', '-')}", value) for name, value in settings.items()]
    return [str(part) for flag, value in flags for part in ([flag] if value is True else [flag, value])]


def flags_in(help):
    """The flags that a command's help defines."""
    definitions = re.findall(r"^  (-.*?)(?:  |$)", help, re.MULTILINE)
    return sorted(set(re.findall(r"--[\w-]+", " ".join(definitions))))


def machine():
    """What the weights' last bits depend on, beside the code, the data and the settings."""
    from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

    vectors = [name for name, has in get_host_cpu_features().items() if has and name.startswith("avx")]
    libraries = {name: metadata.version(name) for name in ("numba", "pillow", "torch")}
    processor = " ".join([get_host_cpu_name(), *sorted(vectors)])
    return {
        "processor": processor,
        "libc": " ".join(platform.libc_ver()),
        "numpy": np.__version__,
        **libraries,
    }


# These name a place, a time or a wording, or depend on the last bits of the weights. Only their types stay.
_MAY_DIFFER = {
    *("report", "rounds", "folder", "output", "work_dir", "since", "seconds", "freed_bytes"),
    *("reason", "weights_sha256"),
    *("low", "high"),  # The method of an interval may get better.
}


def assert_holds(found, pinned, tolerance=1e-4, path=""):
    """Assert that `found` has every key and value of `pinned`. A later release may add keys."""
    assert type(found) is type(pinned), f"{path}: {found!r} is not of the type of {pinned!r}"
    name = path.rpartition("/")[2]
    if name in _MAY_DIFFER or (isinstance(pinned, str) and pinned.startswith("/")):
        return
    if isinstance(pinned, dict):
        assert not pinned.keys() - found.keys(), f"{path} lacks keys"
        for key in pinned:
            assert_holds(found[key], pinned[key], tolerance, f"{path}/{key}")
    elif name == "enum":  # A later release may offer more choices.
        assert set(pinned) <= set(found), f"{path}: {found} against {pinned}"
    elif isinstance(pinned, list):
        assert len(found) == len(pinned), f"{path}: {found} against {pinned}"
        for number, pair in enumerate(zip(found, pinned, strict=True) if name != "warnings" else []):
            assert_holds(*pair, tolerance, f"{path}/{number}")
    elif isinstance(pinned, float):
        assert abs(found - pinned) <= tolerance, f"{path}: {found} against {pinned}"
    else:
        assert found == pinned, f"{path}: {found!r} against {pinned!r}"
