"""Loading a model that lies in the work folder."""

from chunkwise.pipeline.predict import DESCRIPTION, WEIGHTS
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import load_files
from chunkwise.pipeline.store import files


def load_trained(folder: str, name: str | None = None, version: int | None = None) -> Classifier:
    """Load a model from the work folder, which may be remote."""
    return load_files(
        files.local_path(f"{folder}/{DESCRIPTION}"), files.local_path(f"{folder}/{WEIGHTS}"), name, version
    )
