"""Every setting of a training run, declared once.

The flags, the keys of a config file and the flow's parameters are all made from this class.
"""

import difflib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources.names import is_name
from chunkwise.pipeline.sources.urls import file_name

DATA, RECIPE, GATE, RUN = "data", "recipe", "gate", "run"  # only the first two can change the weights
VECTOR_KEYWORDS = ("auto", "corpus", "none")
NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")


def _setting(group: str, default: Any, help: str, **limits: Any) -> Any:
    """`limits` are `choices`, `least`, `most`, `above` and `below`."""
    return field(default=default, metadata={"group": group, "help": help, **limits})


@dataclass(frozen=True)
class Settings:
    source: str = _setting(DATA, MISSING, "a path, an http(s) URL, or one of demo, 20newsgroups, imdb")
    test: str | None = _setting(DATA, None, "a source of test rows; else the source's own, or a tenth of it")
    name: str | None = _setting(RUN, None, "the model's name in the registry; else made from the source's")
    sha256: str | None = _setting(DATA, None, "the checksum that the source must have")
    text_column: str | None = _setting(DATA, None, "the column of texts; else found by name or content")
    label_column: str | None = _setting(DATA, None, "the column of labels; else found by name or content")
    id_column: str | None = _setting(DATA, None, "a row keeps its side by this id; the id's last row wins")
    group_column: str | None = _setting(DATA, None, "rows of one group stay on one side of the split")
    time_column: str | None = _setting(DATA, None, "test on the rows that are newest by this column")

    model: str = _setting(RECIPE, "linear", "the kind of model", choices=("linear",))
    vectors: str = _setting(
        RECIPE,
        "auto",
        "word vectors: auto, corpus, none, glove.6B.50d (or 100d, 200d, 300d), a path or a URL",
    )
    max_features: int | None = _setting(
        RECIPE, None, "the most words and word pairs to keep; else as many as fit in 100 MB", least=1
    )
    class_weight: str = _setting(
        RECIPE, "none", "balanced gives every label the same total weight", choices=("none", "balanced")
    )
    epochs: int = _setting(RECIPE, 10, "the most epochs to try; training stops early", least=1)
    seed: int = _setting(RECIPE, 0, "fixes every shuffle", least=0, below=2**63)
    chunks: int | None = _setting(
        RECIPE, None, "parts trained side by side and averaged; else 2 to 8, by rows", least=1, most=4096
    )
    batch_size: int = _setting(RECIPE, 1, "rows in a minibatch", least=1)
    average_every: int | None = _setting(
        RECIPE,
        None,
        "minibatches between averagings; else a quarter of an epoch, at most 25,000 rows",
        least=1,
    )
    # The only rule that stayed level with one chunk on long and short texts alike: see docs/averaging.md.
    averaging: str = _setting(
        RECIPE, "scaled", "how the chunks' changes are merged", choices=("scaled", "touched", "mean")
    )
    outer_momentum: float = _setting(RECIPE, 0.0, "Nesterov momentum on the merged change", least=0, below=1)
    optimizer: str = _setting(RECIPE, "adagrad", "the local optimizer", choices=("adagrad", "sgd", "adam"))
    optimizer_state: str = _setting(
        RECIPE,
        "average",
        "what becomes of the optimizer's state at each averaging",
        choices=("average", "reset"),
    )
    learning_rate: float | None = _setting(
        RECIPE, None, "the step size; else derived from the number of labels and the rows' length", above=0
    )
    learning_rate_decay: float = _setting(
        RECIPE, 0.0, "the rate is divided by 1 + this * epochs done", least=0
    )
    momentum: float = _setting(RECIPE, 0.9, "of the local optimizer, for sgd and adam", least=0, below=1)
    l2: float = _setting(RECIPE, 0.0, "the penalty on the squared weights of each row's features", least=0)
    train_on_validation: bool = _setting(
        RECIPE, True, "once the best epoch is chosen, finish by training on the validation rows too"
    )

    min_accuracy: float = _setting(GATE, 0.0, "hold a model whose test accuracy is lower", least=0, most=1)
    gate_metric: str = _setting(
        GATE, "accuracy", "what the champion is judged by", choices=("accuracy", "macro_f1", "log_loss")
    )
    tolerance: float = _setting(GATE, 0.0, "how much worse than the champion a new one may be", least=0)
    promote: bool = _setting(GATE, True, "make the model champion if it passes the gate")
    accept_data_change: bool = _setting(
        GATE, False, "let through relabelled, vanished or fewer rows, and a label whose recall collapses"
    )
    max_data_age: str | None = _setting(GATE, None, "hold the run if the data is older, such as 36h or 7d")

    workers: int | None = _setting(RUN, None, "local worker processes; else one a core, at most 8", least=1)
    scheduler: str | None = _setting(RUN, None, "the address of an existing Dask scheduler")
    work_dir: str | None = _setting(RUN, None, "a folder or fsspec URL that every worker can read and write")
    worker_timeout: float = _setting(
        RUN,
        60.0,
        "seconds after which a silent worker, or a cluster without workers, is given up on",
        least=3,
    )
    secret: str | None = _setting(
        RUN, None, "a Prefect Secret block holding environment variables for the run, as a JSON object"
    )
    retries: int = _setting(RUN, 3, "how often each step is retried after a passing fault", least=0, most=50)

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, _checked(each, getattr(self, each.name)))
        if self.workers and self.scheduler:
            raise InputError(
                "Give --workers for a local cluster or --scheduler for an existing one, not both."
            )
        if self.name and not NAME_PATTERN.fullmatch(self.name):
            raise InputError(f"--name {self.name!r} may hold only letters, digits and . _ - (at most 100).")
        if self.sha256 and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            raise InputError(f"--sha256 must be 64 hexadecimal digits, not {self.sha256!r}.")
        if self.max_data_age:
            seconds_of(self.max_data_age, "--max-data-age")

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "Settings":
        known = [each.name for each in fields(cls)]
        for name in values.keys() - set(known):
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))
            raise InputError(f"There is no setting {name!r}.{hint}")
        if "source" not in values:
            raise InputError("No source was given. Name a file, a folder, a URL or demo.")
        return cls(**values)

    @property
    def model_name(self) -> str:
        if self.name:
            return self.name
        stem = re.sub(r"(\.(csv|tsv|txt|jsonl?|ndjson|tar|tgz|gz|bz2|xz|zip))+$", "", file_name(self.source))
        if stem in ("train", "data") and "/" in self.source:  # too common to tell two data sets apart
            stem = f"{file_name(self.source.rpartition('/')[0])}-{stem}"
        return re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:100] or "model"

    def group(self, name: str) -> dict[str, Any]:
        return {
            each.name: getattr(self, each.name) for each in fields(self) if each.metadata["group"] == name
        }

    def anchored(self, folder: Path) -> "Settings":
        """With absolute paths, because workers and scheduled runs start in other folders."""

        def source(place: str) -> str:
            return place if is_name(place) else absolute_place(place, folder)

        return replace(
            self,
            source=source(self.source),
            test=self.test and source(self.test),
            vectors=self.vectors if self.vectors in VECTOR_KEYWORDS else source(self.vectors),
            work_dir=self.work_dir and absolute_place(self.work_dir, folder),
            sha256=self.sha256 and self.sha256.lower(),
        )


def absolute_place(place: str, folder: Path) -> str:
    place = place.removeprefix("file://")
    return place if "://" in place else os.path.normpath(folder / Path(place).expanduser())


def flag_of(name: str) -> str:
    return "SOURCE" if name == "source" else "--" + name.replace("_", "-")


def type_of(setting: Field[Any]) -> type:
    """The setting's type, without `| None`."""
    return next(iter(get_args(setting.type)), setting.type)  # type: ignore[return-value]


def seconds_of(duration: str, flag: str) -> float:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", duration.strip())):
        raise InputError(f"{flag} must be a number and one of s, m, h, d, w, such as 36h, not {duration!r}.")
    return float(match[1]) * units[match[2]]


def _checked(setting: Field[Any], value: Any) -> Any:
    kind, limits, flag = type_of(setting), setting.metadata, flag_of(setting.name)
    if value is None and setting.default is None:
        return None
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "dtype") and getattr(value, "ndim", 1) == 0:  # a NumPy scalar
        value = value.item()
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or value == "" or (isinstance(value, float) and not math.isfinite(value)):
        wanted = {str: "some text", int: "a whole number", float: "a number", bool: "true or false"}[kind]
        raise InputError(f"{flag} must be {wanted}, not {value!r}.")
    if value not in limits.get("choices", [value]):
        raise InputError(f"{flag} must be one of {', '.join(limits['choices'])}, not {value!r}.")
    for limit, words, holds in (
        ("least", "at least", lambda bound: value >= bound),
        ("most", "at most", lambda bound: value <= bound),
        ("above", "above", lambda bound: value > bound),
        ("below", "below", lambda bound: value < bound),
    ):
        if limit in limits and not holds(limits[limit]):  # type: ignore[no-untyped-call]
            raise InputError(f"{flag} must be {words} {limits[limit]}, not {value}.")
    return value
