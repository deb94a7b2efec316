"""`chunkwise check`, as a plain function."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec import structs

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import absolute_place
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.survey import CheckResult, Survey
from chunkwise.pipeline.search.settings import EffortSettings


@contextmanager
def surveyed(
    source: str, test: str | None, settings: DataSettings, folder: str | None = None
) -> Iterator[Survey]:
    with ExitStack() as stack:
        opened = stack.enter_context(open_source(source, selection=settings))
        test_part = stack.enter_context(open_source(test, (source, test))) if test else None
        yield Survey(opened, test_part, settings, folder)


def check_source(
    source: str, test: str | None, settings: DataSettings, suspects: str | None, encoder: str | None
) -> CheckResult:
    """`suspects` is a file to write."""
    if not suspects:
        if encoder:
            raise InputError("--encoder is for finding suspects. Pass --suspects FILE too, or leave it out.")
        with surveyed(source, test, settings) as survey:
            return survey.result
    from chunkwise.pipeline.commands.suspects import suspect_rows
    from chunkwise.pipeline.data.fetch.overwriting import refuse_to_replace
    from chunkwise.pipeline.data.formats.writing import write_batches, writer_for

    writer_for(output := absolute_place(suspects, Path.cwd()))
    refuse_to_replace(output, [source, test, settings.label_map])
    with temporary_folder() as folder, surveyed(source, test, settings, str(folder)) as survey:
        found = suspect_rows(survey, EffortSettings.from_values({"encoder": encoder}, Path.cwd()))
    write_batches(found, output)
    return structs.replace(survey.result, suspects=sum(map(len, found)))
