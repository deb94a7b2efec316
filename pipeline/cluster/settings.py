"""The settings that say where the work runs."""

from dataclasses import dataclass
from typing import ClassVar

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import Declared, absolute_place, setting

MOST_DEFAULT_WORKERS = 8
WORKERS_HELP = (
    f"Start this many local workers. The default is one for each core, up to {MOST_DEFAULT_WORKERS}, or "
    "fewer if memory is short."
)


@dataclass(frozen=True)
class ClusterSettings(Declared):
    group: ClassVar = "where it runs"

    workers: int | None = setting(None, WORKERS_HELP, least=1)
    scheduler: str | None = setting(None, "Use the Dask scheduler at this address, and start no workers.")
    work_dir: str | None = setting(
        None,
        "Keep work in progress in this folder or fsspec URL. Every worker must be able to read and write it.",
        anchor=absolute_place,
    )
    worker_timeout: float = setting(
        60.0, "Give up on a silent worker, or on a cluster without workers, after this many seconds.", least=3
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers and self.scheduler:
            raise InputError(
                "Give --workers for a local cluster or --scheduler for an existing one, not both."
            )
