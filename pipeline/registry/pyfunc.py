"""What `mlflow.pyfunc.load_model` calls. Stored models name this module, so it must not move."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import load_files, require_trust
from chunkwise.pipeline.registry.versions import Registry


class _Pyfunc:
    def __init__(self, model: Classifier) -> None:
        self._model = model

    def predict(self, data: Any, params: Mapping[str, object] | None = None) -> Any:
        """Return a table of `label`, `probability` and, if the model has a threshold, `unsure`."""
        columns = self._model.answers(self._model.kind.from_request(data))
        del columns["version"]  # A registered folder does not record its version.
        return pd.DataFrame(columns, index=data.index if isinstance(data, pd.DataFrame | pd.Series) else None)


def _load_pyfunc(path: str) -> _Pyfunc:
    require_trust(Path(path), trust_code=False)
    return _Pyfunc(load_files(Registry().with_encoders(Path(path))))
