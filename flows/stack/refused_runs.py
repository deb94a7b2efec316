"""Reports the runs that fail before Prefect knows of them, to `status` and to the target of `--notify`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from msgspec import Struct

from chunkwise.pipeline.core.environment import home, home_folder
from chunkwise.pipeline.core.errors import describe
from chunkwise.pipeline.core.records import from_json, to_json
from chunkwise.pipeline.settings import FlowSettings, Settings


class Refusal(Struct, frozen=True):
    started: datetime
    reason: str


@contextmanager
def reporting_refusal(settings: FlowSettings) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(settings, Settings) and home().is_dir():
            refusal = Refusal(datetime.now(UTC), describe(error))
            with suppress(OSError):
                (home_folder("logs") / _file_name(settings.model_name)).write_bytes(to_json(refusal))
        if settings.notify:
            from chunkwise.flows.notifications import notify_of_failure  # Other refusals need no Prefect.

            notify_of_failure(settings.notify, settings.model_name, error)
        raise


def last_refusal(name: str) -> Refusal | None:
    with suppress(OSError, ValueError):
        return from_json((home() / "logs" / _file_name(name)).read_bytes(), Refusal)
    return None


def _file_name(name: str) -> str:
    return f"refused-{name}.json"
