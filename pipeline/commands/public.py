"""`check`, `evaluate` and `drift` for Python. Each returns what its command prints with --json."""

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
    disputed: Place | None = None,
    **settings: Any,
) -> PublicJson:
    """Tell how a source is read, and what is wrong with it.

    Args:
        source: The labelled rows: a path, a URL, a DataFrame or a list of dictionaries.
        test: Test rows of your own, in any of those forms.
        suspects: A file to write, with the rows whose labels are likeliest to be wrong.
        encoder: The encoder that finds the suspects. `"none"` is faster.
        disputed: A file to write, with the tasks on which the annotators disagree.
        **settings: Any other flag of `chunkwise check`, such as `label_column="queue"`.

    Returns:
        The dictionary that `chunkwise check --json` prints.

    Raises:
        InputError: The source cannot be read, or a setting is wrong.

    Examples:
        >>> from chunkwise.pipeline import check
        >>> findings = check("tickets.csv")
        >>> findings["rows"], sorted(findings["labels"])
        (600, ['billing', 'delivery', 'login', 'repair'])
        >>> findings["warnings"]
        []
    """
    from chunkwise.pipeline.commands.check import check_source

    with ExitStack() as stack:
        places = (_place(source, stack), None if test is None else _place(test, stack))
        return _public(
            check_source(*places, _data(settings), _text(suspects), _text(encoder), _text(disputed))
        )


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
    """Measure how well a model does on labelled rows.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        source: The labelled rows: a path, a URL, a DataFrame or a list of dictionaries. If it has a test
            part, only that is used.
        against: Another model to compare with, or another system's predictions as a file or a DataFrame.
        slice_column: Also give the scores for each value of this column.
        suspects: A file to write, with the rows whose labels the model doubts most.
        false_alarms: The share of ordinary rows to mark as out of scope, in place of the model's own.
        trust_code: Let an exported folder import the code of its own network.
        **settings: Any other flag of `chunkwise evaluate`, such as `label_column="queue"`.

    Returns:
        The dictionary that `chunkwise evaluate --json` prints.

    Raises:
        InputError: There is no such model, the source cannot be read, or a setting is wrong.

    Examples:
        >>> from chunkwise.pipeline import evaluate
        >>> scores = evaluate("routing", "new.csv")
        >>> scores["rows"], scores["accuracy"] > 0.9
        (200, True)
    """
    from chunkwise.pipeline.commands.evaluate import Request, evaluate_model

    with ExitStack() as stack:
        other = None
        if isinstance(against, Classifier | str | os.PathLike):
            other = _model(against)
        elif against is not None:  # Another system's predictions must be one file.
            other = str(next(Path(_place(against, stack)).iterdir()))
        loaded = isinstance(model, Classifier) and isinstance(against, Classifier | None)
        settings |= {"slice_column": slice_column}
        flags = (_text(suspects), false_alarms, trust_code or loaded)
        return _public(
            evaluate_model(Request(_model(model), _place(source, stack), other, *flags), _data(settings))
        )


def drift(model: Place | Classifier, source: Any, *, reference: Any = None, **settings: Any) -> PublicJson:
    """Tell whether unlabelled rows differ from those that a model was made from.

    Unlike the command, this leaves nothing for `chunkwise status` to show.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        source: The rows: a path, a URL, a DataFrame, or a list of dictionaries or of texts.
        reference: Ordinary rows to compare with, in place of the model's test rows.
        **settings: The flags of `chunkwise drift` that choose and read the rows, such as `since="24h"`.

    Returns:
        The dictionary that `chunkwise drift --json` prints.

    Raises:
        InputError: There is no such model, the source cannot be read, or a setting is wrong.

    Examples:
        >>> from chunkwise.pipeline import drift
        >>> drift("routing", "new.csv")["outcome"]
        'steady'
        >>> drift("routing", [f"Voucher {number} has expired" for number in range(100)])["outcome"]
        'drifted'
    """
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
