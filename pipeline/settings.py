"""Every setting, declared once. Each command takes the class that holds what it needs."""

import codecs
import os
import re
from dataclasses import MISSING, dataclass, replace
from pathlib import Path
from typing import Self

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.fetch.names import is_name
from chunkwise.pipeline.fetch.urls import file_name
from chunkwise.pipeline.setting_fields import DATA, GATE, RECIPE, RUN, Declared, setting

ALL = "all"  # rows in a minibatch
VECTOR_KEYWORDS = ("auto", "corpus", "none")
NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")
MODEL_HELP = "NAME (its champion), NAME@ALIAS, NAME/VERSION, or an exported folder"
TRUST_HELP = "let an exported folder import the code of its own network"
SOURCE_HELP = "a file, a folder, a glob, a URL, or one of demo, 20newsgroups, imdb, mnist, cifar10"
_FORMAT_ENDINGS = re.compile(r"(\.(csv|tsv|txt|jsonl?|ndjson|parquet|xlsx|tar|tgz|gz|bz2|xz|zst|zip))+$")


@dataclass(frozen=True)
class FormSettings(Declared):
    """How to get the texts out of a file. Each is worked out from the file unless it is given."""

    text_column: str | None = setting(
        DATA, None, "the column of texts, or several as in subject,body; else found", several=True
    )
    encoding: str | None = setting(DATA, None, "such as cp1251; else UTF-8, UTF-16 or Windows-1252")
    separator: str | None = setting(DATA, None, "one character, or tab; else found")
    header: bool | None = setting(DATA, None, "whether the first row names the columns; else found")
    skip_lines: int | None = setting(DATA, None, "how many lines stand above the table; else found", least=0)
    quotes: bool | None = setting(DATA, None, "whether double quotes can enclose a cell; else found")
    sheet: str | None = setting(DATA, None, "the workbook's sheet; else its only table")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator and (len(self.separator) > 1 or self.separator in '"\r\n'):
            raise InputError(f"--separator must be one character, or tab, not {self.separator!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, ValueError):
            raise InputError(f"--encoding {self.encoding} is unknown. Give one such as cp1251.") from None


@dataclass(frozen=True)
class DataSettings(FormSettings):
    """How to make labelled rows of a file, and split them."""

    label_column: str | None = setting(DATA, None, "the column of labels; else found")
    numeric_columns: str | None = setting(
        DATA, None, "columns of numbers to learn from, as in age,price or pixel*", several=True
    )
    categorical_columns: str | None = setting(
        DATA, None, "columns of categories to learn from, as in channel,plan", several=True
    )
    weight_column: str | None = setting(DATA, None, "how much each row counts, in training and in the scores")
    split_by: str | None = setting(
        DATA,
        None,
        "order tests on the file's last rows; else key, or order for a click log",
        choices=("key", "order"),
    )
    id_column: str | None = setting(DATA, None, "a row keeps its side by this id; the id's last row wins")
    group_column: str | None = setting(DATA, None, "rows of one group stay on one side of the split")
    time_column: str | None = setting(DATA, None, "test on the rows that are newest by this column")
    combined_labels: bool = setting(DATA, False, "take a cell such as a,b for one label of its own")
    strip_mail: bool = setting(DATA, False, "have the model ignore mail headers, quotes and signatures")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_by and self.time_column:
            raise InputError("Give --split-by or --time-column, not both.")


@dataclass(frozen=True)
class RunSettings(Declared):
    """Where a flow runs."""

    workers: int | None = setting(RUN, None, "local worker processes; else one a core, at most 8", least=1)
    scheduler: str | None = setting(RUN, None, "the address of an existing Dask scheduler")
    work_dir: str | None = setting(RUN, None, "a folder or fsspec URL that every worker can read and write")
    worker_timeout: float = setting(
        RUN,
        60.0,
        "seconds after which a silent worker, or a cluster without workers, is given up on",
        least=3,
    )
    secret: str | None = setting(
        RUN, None, "a Prefect Secret block holding environment variables for the run, as a JSON object"
    )
    retries: int = setting(RUN, 3, "how often each step is retried after a transient fault", least=0, most=50)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers and self.scheduler:
            raise InputError(
                "Give --workers for a local cluster or --scheduler for an existing one, not both."
            )

    @property
    def run_name(self) -> str:
        """Runs of one name share their place in the cache."""
        raise NotImplementedError

    @property
    def most_workers(self) -> int | None:
        """How many the run can keep busy."""
        return None

    def anchored(self, folder: Path) -> Self:
        """With absolute paths, because workers and scheduled runs start in other folders."""
        return replace(self, work_dir=self.work_dir and absolute_place(self.work_dir, folder))


@dataclass(frozen=True)
class Settings(RunSettings, DataSettings):
    """Of a training run."""

    source: str = setting(DATA, MISSING, SOURCE_HELP)
    test: str | None = setting(DATA, None, "a source of test rows; else the source's own, or a tenth of it")
    sha256: str | None = setting(DATA, None, "the checksum that the source must have")
    name: str | None = setting(RUN, None, "the model's name in the registry; else made from the source's")
    report_examples: bool = setting(RUN, True, "show example texts and telling words in the report")

    model: str | None = setting(
        RECIPE,
        None,
        "linear, cnn, lstm, gru, mlp, convnet or package.module:factory; else linear, or convnet for images",
    )
    vectors: str = setting(
        RECIPE,
        "auto",
        "word vectors: auto, corpus, none, glove.6B.50d (or 100d, 200d, 300d), a path or a URL",
    )
    vectors_member: str | None = setting(RECIPE, None, "the file to take from an archive of several vectors")
    char_ngrams: int | None = setting(
        RECIPE,
        None,
        "also use each run of this many letters, such as 4, for compounds and typos",
        by_model=True,
        least=2,
        most=8,
    )
    max_features: int | None = setting(
        RECIPE,
        None,
        "the most words and pairs to keep; else what fits in 100 MB, or up to 40,000 for a network",
        least=1,
        by_model=True,
    )
    hash_bits: int | None = setting(
        RECIPE, None, "categories share 2 ** this many places; else 24", least=4, most=28, by_model=True
    )
    min_count: int | None = setting(
        RECIPE, None, "drop categories found in fewer training rows; else 2", least=1, by_model=True
    )
    numbers: str | None = setting(
        RECIPE,
        None,
        "how numeric columns become features; else both, or bucketed for a click log",
        choices=("bucketed", "scaled", "both"),
        by_model=True,
    )
    class_weight: str = setting(
        RECIPE, "none", "balanced gives every label the same total weight", choices=("none", "balanced")
    )
    epochs: int | None = setting(
        RECIPE, None, "the most epochs to try; else the model's, by the rows", least=1, by_model=True
    )
    patience: int | None = setting(
        RECIPE, None, "stop after this many epochs without a gain; else 2 to 4", least=1, by_model=True
    )
    seed: int = setting(RECIPE, 0, "fixes every shuffle", least=0, below=2**63)
    chunks: int | None = setting(
        RECIPE, None, "parts trained side by side and averaged; else 2 to 8, by rows", least=1, most=4096
    )
    batch_size: int | str | None = setting(
        RECIPE,
        None,
        "rows in a minibatch, or all; else 1, or 32 for a network",
        least=1,
        word=ALL,
        by_model=True,
    )
    average_every: int | None = setting(
        RECIPE,
        None,
        "minibatches between averagings; else a quarter of an epoch, or 4 to 8 for a network",
        by_model=True,
        least=1,
    )
    max_delay: int | None = setting(
        RECIPE, None, "start rounds from a state this many rounds old; else 0", least=0, most=8, by_model=True
    )
    # The only rule that stayed level with one chunk on long and short texts alike: see docs/averaging.md.
    averaging: str = setting(
        RECIPE, "scaled", "how the chunks' changes are merged", choices=("scaled", "touched", "mean")
    )
    outer_momentum: float | None = setting(
        RECIPE,
        None,
        "Nesterov momentum on the merged change; else the model's",
        least=0,
        below=1,
        by_model=True,
    )
    optimizer: str | None = setting(
        RECIPE,
        None,
        "the local optimizer; else adagrad, or adam for a network",
        choices=("adagrad", "ftrl", "sgd", "adam"),
        by_model=True,
    )
    optimizer_state: str = setting(
        RECIPE,
        "average",
        "what becomes of the optimizer's state at each averaging",
        choices=("average", "reset"),
    )
    learning_rate: float | None = setting(RECIPE, None, "the step size; else the model's", above=0)
    learning_rate_decay: float | None = setting(
        RECIPE,
        None,
        "the rate is divided by 1 + this * epochs done; else the model's",
        least=0,
        by_model=True,
    )
    momentum: float = setting(RECIPE, 0.9, "of the local optimizer, for sgd and adam", least=0, below=1)
    l1: float | None = setting(
        RECIPE, None, "zero each weight whose summed gradient is smaller; else 0", least=0, by_model=True
    )
    l2: float = setting(RECIPE, 0.0, "the penalty on the squared weights", least=0)
    width: int | None = setting(
        RECIPE, None, "a network's units or filters in a layer", least=1, most=8192, by_model=True
    )
    dropout: float | None = setting(
        RECIPE, None, "the share of a network's units left out in training", least=0, below=1, by_model=True
    )
    clip: float | None = setting(
        RECIPE, None, "the longest gradient of a network; 0 for any", least=0, by_model=True
    )
    sequence_length: int | None = setting(
        RECIPE, None, "the most tokens that a network reads of a text; else 500", least=1, by_model=True
    )
    bidirectional: bool | None = setting(
        RECIPE, None, "have lstm or gru read the text both ways", by_model=True
    )
    freeze_embeddings: bool | None = setting(
        RECIPE, None, "leave a network's word vectors as they are", by_model=True
    )
    image_size: int | None = setting(
        RECIPE,
        None,
        "scale images to this many pixels a side; else their own, up to 64",
        least=4,
        most=256,
        by_model=True,
    )
    device: str | None = setting(
        RECIPE, None, "where workers train a network; else cpu", choices=("cpu", "cuda"), by_model=True
    )
    train_on_validation: bool = setting(
        RECIPE, True, "once the best epoch is chosen, finish by training on the validation rows too"
    )
    target_precision: float | None = setting(
        RECIPE, None, "store the confidence above which the model is right this often", above=0, below=1
    )

    min_accuracy: float = setting(GATE, 0.0, "hold a model whose test accuracy is lower", least=0, most=1)
    gate_metric: str | None = setting(
        GATE,
        None,
        "what the champion is judged by; else accuracy, or log_loss for a table",
        choices=("accuracy", "macro_f1", "log_loss"),
    )
    tolerance: float = setting(GATE, 0.0, "how much worse than the champion a new one may be", least=0)
    promote: bool = setting(GATE, True, "make the model champion if it passes the gate")
    accept_data_change: bool = setting(
        GATE, False, "let through relabelled, vanished or fewer rows, and a label whose recall collapses"
    )
    max_data_age: str | None = setting(GATE, None, "hold the run if the data is older, such as 36h or 7d")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name and not NAME_PATTERN.fullmatch(self.name):
            raise InputError(f"--name {self.name!r} may hold only letters, digits and . _ - (at most 100).")
        if self.sha256 and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            raise InputError(f"--sha256 must be 64 hexadecimal digits, not {self.sha256!r}.")
        if self.max_data_age:
            seconds_of(self.max_data_age, "--max-data-age")
        is_sparse = self.l1 or self.optimizer == "ftrl"
        for is_clash, remedy in (
            (self.l1 and self.optimizer in ("sgd", "adam"), "--l1 needs --optimizer adagrad or ftrl"),
            (is_sparse and self.optimizer_state == "reset", "--l1 and ftrl need --optimizer-state average"),
            (self.max_delay and self.optimizer == "adam", "--max-delay needs another --optimizer than adam"),
            (self.batch_size == ALL and self.average_every, "--batch-size all takes no --average-every"),
        ):
            if is_clash:
                raise InputError(f"{remedy}.")

    @property
    def run_name(self) -> str:
        """The model's name."""
        if self.name:
            return self.name
        source = re.sub(r"/[^/]*\*.*", "", self.source)  # a glob is named after its folder
        stem = _FORMAT_ENDINGS.sub("", file_name(source))
        if stem in ("train", "data") and "/" in source:  # too common to tell two data sets apart
            stem = f"{file_name(source.rpartition('/')[0])}-{stem}"
        return re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:100] or "model"

    @property
    def minibatch_rows(self) -> int | None:
        """None for all."""
        return self.batch_size if isinstance(self.batch_size, int) else None

    @property
    def most_workers(self) -> int | None:
        return self.chunks and max(self.chunks, 2)

    def anchored(self, folder: Path) -> Self:
        return replace(
            super().anchored(folder),
            source=_absolute_source(self.source, folder),
            test=self.test and _absolute_source(self.test, folder),
            vectors=self.vectors
            if self.vectors in VECTOR_KEYWORDS
            else _absolute_source(self.vectors, folder),
            sha256=self.sha256 and self.sha256.lower(),
        )


@dataclass(frozen=True)
class ScoringSettings(RunSettings, FormSettings):
    """Of a scoring run."""

    model: str = setting(DATA, MISSING, MODEL_HELP)
    source: str = setting(DATA, MISSING, SOURCE_HELP)
    output: str = setting(DATA, MISSING, "a path or fsspec URL that ends in .csv, .jsonl or .parquet")
    trust_code: bool = setting(DATA, False, TRUST_HELP)
    top: int | None = setting(DATA, None, "give this many of the likeliest labels", least=1)

    @property
    def run_name(self) -> str:
        return "(scoring)"

    def anchored(self, folder: Path) -> Self:
        exported = absolute_place(self.model, folder)
        return replace(
            super().anchored(folder),
            model=exported if Path(exported, "model.json").is_file() else self.model,
            source=_absolute_source(self.source, folder),
            output=absolute_place(self.output, folder),
        )


def absolute_place(place: str, folder: Path) -> str:
    place = place.removeprefix("file://")
    return place if "://" in place else os.path.normpath(folder / Path(place).expanduser())


def _absolute_source(source: str, folder: Path) -> str:
    return source if is_name(source) else absolute_place(source, folder)


def seconds_of(duration: str, flag: str) -> float:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", duration.strip())):
        raise InputError(f"{flag} must be a number and one of s, m, h, d, w, such as 36h, not {duration!r}.")
    return float(match[1]) * units[match[2]]
