"""Models that lie in the work folder, which may be remote."""

from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import Locator, load_files
from chunkwise.pipeline.store import cached


def in_work_folder(folder: str) -> Locator:
    return lambda name: cached.local_path(f"{folder}/{name}")


def load_trained(folder: str, name: str | None = None, version: int | None = None) -> Classifier:
    return load_files(in_work_folder(folder), name, version)
