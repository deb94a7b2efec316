"""Notes the runs that fail before Prefect knows of them, so that `status` shows those too."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from chunkwise.flows.stack.run_history import TRAIN, LastRun
from chunkwise.pipeline.core.environment import home, home_folder
from chunkwise.pipeline.core.errors import describe
from chunkwise.pipeline.core.records import from_json, to_json
from chunkwise.pipeline.settings import FlowSettings, Settings


@contextmanager
def noting_refusal(settings: FlowSettings) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(settings, Settings) and home().is_dir():
            run = LastRun(TRAIN, datetime.now(UTC), "failed", describe(error))
            with suppress(OSError):
                (home_folder("logs") / _file_name(settings.model_name)).write_bytes(to_json(run))
        raise


def last_refusal(name: str) -> LastRun | None:
    with suppress(OSError, ValueError):
        return from_json((home() / "logs" / _file_name(name)).read_bytes(), LastRun)
    return None


def _file_name(name: str) -> str:
    return f"refused-{name}.json"
