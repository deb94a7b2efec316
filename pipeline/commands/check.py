"""`chunkwise check`, as a plain function."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec import structs

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import absolute_place
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.fetch.overwriting import refuse_to_replace
from chunkwise.pipeline.data.formats.labelling.agreement import agreement_of, disputed_rows
from chunkwise.pipeline.data.formats.writing import write_batches, writer_for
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
    source: str,
    test: str | None,
    settings: DataSettings,
    suspects: str | None,
    encoder: str | None,
    disputed: str | None,
) -> CheckResult:
    """`suspects` and `disputed` are files to write."""
    if encoder and not suspects:
        raise InputError("--encoder is for finding suspects. Pass --suspects FILE too, or leave it out.")
    read = [source, test, settings.label_map]
    suspects, disputed = _output(suspects, read), _output(disputed, read)
    if suspects and suspects == disputed:
        raise InputError("--suspects and --disputed name the same file. Give each its own.")
    with temporary_folder() as folder, surveyed(source, test, settings, suspects and str(folder)) as survey:
        tasks = survey.shared_tasks()
        result = structs.replace(survey.result, agreement=agreement_of(tasks) if tasks else None)
        if disputed and not tasks:
            raise InputError(
                "--disputed needs an export of Label Studio or Prodigy in which several annotators answered "
                "the same tasks. This source has no such task."
            )
        if disputed:
            write_batches(disputed_rows(tasks, source), disputed)
        if suspects:
            from chunkwise.pipeline.commands.suspects import suspect_rows  # It loads what training needs.

            found = suspect_rows(survey, EffortSettings.from_values({"encoder": encoder}, Path.cwd()))
            write_batches(found, suspects)
            result = structs.replace(result, suspects=sum(map(len, found)))
    return result


def _output(file: str | None, read: list[str | None]) -> str | None:
    if not file:
        return None
    writer_for(output := absolute_place(file, Path.cwd()))
    refuse_to_replace(output, read)
    return output
