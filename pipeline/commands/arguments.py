"""`check`, `evaluate` and `drift` for Python. Each returns the object that its command prints with --json.

A source may also be a DataFrame or a list of dictionaries. Every other flag is a keyword argument.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from chunkwise.pipeline.core.errors import InputError, PublicJson
from chunkwise.pipeline.core.records import from_json, to_json
from chunkwise.pipeline.data.fetch.frames import frame_as_files, is_frame
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.settings import DriftSettings

Place = str | os.PathLike[str]


def check(
    source: Any,
    *,
    test: Any = None,
    suspects: Place | None = None,
    encoder: Place | None = None,
    **settings: Any,
) -> PublicJson:
    """Tell how a source is read, and what is wrong with it."""
    from chunkwise.pipeline.commands.check import check_source

    with ExitStack() as stack:
        places = (_place(source, stack), None if test is None else _place(test, stack))
        return _public(check_source(*places, _data(settings), _text(suspects), _text(encoder)))


def evaluate(
    model: Place | Classifier,
    source: Any,
    *,
    against: Any = None,
    slice_column: str | None = None,
    suspects: Place | None = None,
    false_alarms: float | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> PublicJson:
    """Measure how well a model does on labelled rows."""
    from chunkwise.pipeline.commands.evaluate import Request, evaluate_model

    with ExitStack() as stack:
        other = None
        if isinstance(against, Classifier | str | os.PathLike):
            other = _model(against)
        elif against is not None:  # Another system's predictions must be one file.
            other = str(next(Path(_place(against, stack)).iterdir()))
        loaded = isinstance(model, Classifier) and isinstance(against, Classifier | None)
        flags = (slice_column, _text(suspects), false_alarms, trust_code or loaded)
        return _public(
            evaluate_model(Request(_model(model), _place(source, stack), other, *flags), _data(settings))
        )


def drift(model: Place | Classifier, source: Any, *, reference: Any = None, **settings: Any) -> PublicJson:
    """Tell whether unlabelled rows differ from those that a model was made from. They may be plain texts."""
    from chunkwise.pipeline.commands.drift import look_for_drift

    if for_flows := settings.keys() & {"notify", "secret", "retries"}:
        raise InputError(f"{min(for_flows)} is a setting of the flow, chunkwise.flows.drift.drift.")
    with ExitStack() as stack:
        values = {"trust_code": isinstance(model, Classifier), **settings}
        values |= {"model": _model(model), "source": _place(source, stack)}
        values |= {} if reference is None else {"reference": _place(reference, stack)}
        return _public(look_for_drift(DriftSettings.from_values(values, Path.cwd()), is_recorded=False))


def _model(model: Place | Classifier) -> str:
    """A loaded model stands for its own version, even if another has become champion since."""
    return (model.folder or model.title) if isinstance(model, Classifier) else os.fspath(model)


def _place(source: Any, stack: ExitStack) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if not is_frame(source):
        import pandas as pd

        if (
            isinstance(source, Mapping | bytes)
            or not isinstance(source, Iterable)
            or hasattr(source, "columns")
        ):
            raise InputError(
                f"A source must be a path, a URL, a pandas DataFrame or a list, not {type(source).__name__}."
            )
        rows = [row if isinstance(row, Mapping) else {"text": row} for row in source]
        source = pd.DataFrame(rows, columns=None if rows else ["text"], dtype=object)
    return stack.enter_context(frame_as_files(source, "dataframe"))


def _text(place: Place | None) -> str | None:
    return None if place is None else os.fspath(place)


def _data(settings: Mapping[str, object]) -> DataSettings:
    return DataSettings.from_values(settings, Path.cwd())


def _public(result: object) -> PublicJson:
    return from_json(to_json(result), PublicJson)
