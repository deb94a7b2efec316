"""The settings of a whole run. They are put together from those that each package declares."""

import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import ClassVar

from chunkwise.pipeline.cluster.settings import ClusterSettings
from chunkwise.pipeline.core.database_urls import database_of
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import Declared, absolute_place, setting
from chunkwise.pipeline.data.fetch.names import SOURCE_NAMES, STANDARD_INPUT, absolute_source
from chunkwise.pipeline.data.fetch.retries import RETRIES
from chunkwise.pipeline.data.fetch.settings import require_fit
from chunkwise.pipeline.data.fetch.urls import file_name
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.features.settings import VectorSettings
from chunkwise.pipeline.gate.settings import ValidationSettings
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.monitor.settings import TrafficSettings
from chunkwise.pipeline.predict import is_model_folder
from chunkwise.pipeline.registry import NAME_PATTERN
from chunkwise.pipeline.search.settings import EffortSettings

MODEL_HELP = "Use this model. Give NAME for its champion, NAME@ALIAS, NAME/VERSION, or an exported folder."
TRUST_HELP = "Let an exported folder import the code of its own network."
SOURCE_HELP = (
    "Read the rows from a file, a folder, a glob, a URL, a database's URL, standard input (-), or one of "
    f"{', '.join(SOURCE_NAMES)}."
)
TEST_HELP = "Test on this source. By default the source's own test part is used, or else a tenth of its rows."
TOP_HELP = "Give this many of the likeliest labels for each row."
FALSE_ALARMS_HELP = (
    "Mark about this share of ordinary rows as out of scope, in place of the model's own share."
)
_FORMAT_ENDINGS = re.compile(
    r"(\.(csv|tsv|txt|jsonl?|ndjson|parquet|xlsx?|ods|arff|ya?ml|tar|tgz|gz|bz2|xz|zst|zip))+$"
)


@dataclass(frozen=True)
class FlowSettings(Declared):
    """The settings that every flow has."""

    group: ClassVar = "running unattended"

    notify: str | None = setting(
        None,
        "Report a held, failed or drifted run to this webhook, Slack or mailto:// URL, or through this "
        "Prefect notification block, given as TYPE/NAME.",
    )
    secret: str | None = setting(
        None, "Set the environment variables that this Prefect Secret block holds as a JSON object."
    )
    retries: int = setting(
        RETRIES, "Retry each step this many times after a transient fault.", least=0, most=50
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.notify and not re.fullmatch(r"\w+://\S+|[a-z0-9-]+/[a-z0-9-]+", self.notify):
            raise InputError(
                "--notify must be a URL, such as https://example.com/hook, or a block's TYPE/NAME."
            )

    @property
    def run_name(self) -> str:
        """Runs of one name share their place in the cache."""
        return self.model_name

    @property
    def model_name(self) -> str:
        return self.model_name_in(vars(self))

    @classmethod
    def model_name_in(cls, values: Mapping[str, object]) -> str:
        """Return the model that a run is about. The values may be wrong, as a refused run has a name too."""
        model = str(values.get("model"))
        return _as_name(Path(model).name if model.startswith("/") else re.split("[@/]", model)[0])

    @property
    def sources(self) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True)
class RunSettings(FlowSettings, ClusterSettings):
    """The settings of a flow that needs a cluster."""

    @property
    def most_workers(self) -> int | None:
        """Return how many workers the run can keep busy, or None if that is not known."""
        return None


@dataclass(frozen=True)
class Settings(
    RunSettings,
    ValidationSettings,
    TrainingSettings,
    ModelSettings,
    VectorSettings,
    EffortSettings,
    DataSettings,
):
    """The settings of a training run."""

    group: ClassVar = DataSettings.group

    source: str = setting(MISSING, SOURCE_HELP, anchor=absolute_source)
    name: str | None = setting(
        None, "Register the model under this name. By default it is named after the source."
    )
    test: str | None = setting(None, TEST_HELP, anchor=absolute_source)
    sha256: str | None = setting(None, "Refuse the source unless it has this checksum.")
    feedback: str | None = setting(
        None, "Learn from the feedback in this folder of `serve --log` too.", anchor=absolute_place
    )
    keep_versions: int | None = setting(
        None,
        "After the run, remove all but this many of the newest versions, as `models prune` does.",
        least=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name and not NAME_PATTERN.fullmatch(self.name):
            raise InputError(f"--name {self.name!r} may hold only letters, digits and . _ - (at most 100).")
        if self.sha256 and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            raise InputError(f"--sha256 must be 64 hexadecimal digits, not {self.sha256!r}.")
        object.__setattr__(self, "sha256", self.sha256 and self.sha256.lower())
        if (self.l1 or self.optimizer == "ftrl") and self.optimizer_state == "reset":
            raise InputError("--l1 and ftrl need --optimizer-state average.")
        require_fit(self.source, self)
        require_fit(self.test or "", None)
        if self.source == self.test == STANDARD_INPUT:
            raise InputError("Standard input can be SOURCE or --test, but not both. Save one to a file.")

    @classmethod
    def model_name_in(cls, values: Mapping[str, object]) -> str:
        """Without --name, it is made from the source's."""
        if NAME_PATTERN.fullmatch(name := str(values.get("name") or "")):
            return name
        return _as_name(str(values.get("table") or _stem(str(values.get("source")))))

    @property
    def sources(self) -> list[str]:
        return [self.source, self.test] if self.test else [self.source]

    @property
    def most_workers(self) -> int | None:
        return self.chunks and max(self.chunks, 2)


def _as_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:100] or "model"


def _stem(source: str) -> str:
    if source == STANDARD_INPUT:
        return "stdin"
    if database := database_of(source):
        return Path(database.file).stem if database.file else (database.place or "").partition("/")[2]
    source = re.sub(r"/[^/]*\*.*", "", source)  # A glob is named after its folder.
    stem = _FORMAT_ENDINGS.sub("", file_name(source))
    if stem in ("train", "data") and "/" in source:  # Too many sources have these names.
        return f"{file_name(source.rpartition('/')[0])}-{stem}"
    return stem


def _absolute_model(model: str, folder: Path) -> str:
    return exported if is_model_folder(exported := absolute_place(model, folder)) else model


@dataclass(frozen=True)
class ScoringSettings(RunSettings, FormSettings):
    """The settings of a scoring run."""

    group: ClassVar = "the answers"
    run_name = "(scoring)"

    model: str = setting(MISSING, MODEL_HELP, anchor=_absolute_model)
    source: str = setting(MISSING, SOURCE_HELP, anchor=absolute_source)
    output: str = setting(
        MISSING,
        "Write to this path or fsspec URL, which ends in .csv, .jsonl or .parquet. With a * in its name, as "
        "in out/part-*.csv, the workers write numbered files.",
        anchor=absolute_place,
    )
    top: int | None = setting(None, TOP_HELP, least=1)
    false_alarms: float | None = setting(None, FALSE_ALARMS_HELP, least=0, below=1)
    trust_code: bool = setting(False, TRUST_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fit(self.source, self)

    @property
    def sources(self) -> list[str]:
        return [self.source]


@dataclass(frozen=True)
class DriftSettings(FlowSettings, TrafficSettings, FormSettings):
    """The settings of a look for drift."""

    run_name = "(drift)"

    model: str = setting(MISSING, MODEL_HELP, anchor=_absolute_model)
    source: str = setting(MISSING, SOURCE_HELP, anchor=absolute_source)
    trust_code: bool = setting(False, TRUST_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fit(self.source, self)
        require_fit(self.reference or "", None)
        if self.source == self.reference == STANDARD_INPUT:
            raise InputError("Standard input can be SOURCE or --reference, but not both. Save one to a file.")

    @property
    def sources(self) -> list[str]:
        return [self.source, self.reference] if self.reference else [self.source]
