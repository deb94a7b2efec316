"""A tiny run on made-up texts, which compiles the usual kernels on a spare core while the servers start."""

import os
from pathlib import Path

from chunkwise.pipeline import train as steps
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store

_ROWS = 120
_WORDS = ("parcel", "invoice", "password", "late", "twice", "again", "please", "help", "today", "lost", "new")


def rehearse(folder: Path, labels: int) -> None:
    """Call this in a process of its own. It keeps away from the user's home folder and registry."""
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        os.environ.pop(name, None)
    os.environ["CHUNKWISE_HOME"] = str(folder)
    lines = ["text,label"]
    for row in range(_ROWS):
        words = (_WORDS[index] for index in (row % labels, *divmod(row, len(_WORDS))))
        lines.append(f"{' '.join(words)},topic{row % labels}")
    folder.mkdir(parents=True)
    (source := folder / "rows.csv").write_text("\n".join(lines))
    settings = Settings(str(source), text_column="text", vectors="none", effort="fast", chunks=2, epochs=1)
    run = Run(settings, Store(str(folder)), InProcess())
    steps.train(run, steps.tokenize(run, steps.download(run)))
