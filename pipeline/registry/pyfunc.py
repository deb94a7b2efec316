"""What `mlflow.pyfunc.load_model` calls. Stored models name this module, so it must not move."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.models.classifier import Classifier
from chunkwise.pipeline.registry.folder import load_folder
from chunkwise.pipeline.sources.columns import first_match


class _Pyfunc:
    def __init__(self, model: Classifier) -> None:
        self._model = model

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        """From texts, or a table with the text column, to a table of `label` and `probability`."""
        probabilities = self._model.predict_proba(self._texts(data))
        labels = [self._model.labels[best] for best in probabilities.argmax(axis=1)]
        index = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({"label": labels, "probability": probabilities.max(axis=1)}, index=index)

    def _texts(self, data: Any) -> Any:
        if isinstance(data, str):
            return [data]
        if isinstance(data, Mapping):
            data = {name: np.atleast_1d(column) for name, column in data.items()}
        table = pd.DataFrame(data).rename(columns=str)
        if len(table.columns) < 2:
            return table.to_numpy().reshape(-1)
        if name := first_match(list(table.columns), [self._model.columns["text"], "text"]):
            return table[name]
        raise InputError(f"The table needs a column {self._model.columns['text']!r}, or only one column.")


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(load_folder(Path(path)))
