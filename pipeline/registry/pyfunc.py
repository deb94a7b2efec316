"""What `mlflow.pyfunc.load_model` calls. Stored models name this module, so it must not move."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import Batch
from chunkwise.pipeline.inputs.column_roles import all_matches, joined_texts
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import load_folder, require_trust
from chunkwise.pipeline.rows.unlabelled import answers


class _Pyfunc:
    def __init__(self, model: Classifier) -> None:
        self._model = model

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        """From texts, or a table with the text columns, to a table of `label`, `probability` and, where the
        model has a threshold, `unsure`."""
        columns = answers(self._model, self._texts(data), None)
        del columns["version"]  # a registered folder does not know its own
        return pd.DataFrame(columns, index=data.index if isinstance(data, pd.DataFrame | pd.Series) else None)

    def _texts(self, data: Any) -> Any:
        if IMAGE in self._model.columns:  # never paths: a request must not make a server open its files
            cells = (
                data[IMAGE]
                if isinstance(data, Mapping | pd.DataFrame) and IMAGE in data
                else np.ravel(np.asarray(data, object))
            )
            return [base64.b64decode(cell) if isinstance(cell, str) else cell for cell in cells]
        if isinstance(data, str):
            return [data]
        if isinstance(data, Mapping):
            data = pd.DataFrame({name: np.atleast_1d(column) for name, column in data.items()})
        if self._model.kind == TABLE:
            return data
        table = pd.DataFrame(data).rename(columns=str)
        if len(table.columns) < 2:
            return table.to_numpy().reshape(-1)
        if names := all_matches(list(table), self._model.columns["text"]) or all_matches(list(table), "text"):
            cells = table[names].astype(object).where(table[names].notna(), None).to_dict("list")
            return joined_texts(Batch("the table", cells, range(len(table))), names)
        raise InputError(f"The table needs a column {self._model.columns['text']!r}, or only one column.")


def _load_pyfunc(path: str) -> _Pyfunc:
    require_trust(Path(path), trust_code=False)
    return _Pyfunc(load_folder(Path(path)))
