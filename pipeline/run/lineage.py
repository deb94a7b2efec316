"""What a version records of its run, and what the next run takes over from that."""

from chunkwise.pipeline.core.environment import code_version
from chunkwise.pipeline.core.errors import redact
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.features.settings import VectorSettings
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.registry.version_files import Lineage, read_lineage
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.search.planner import Precedent
from chunkwise.pipeline.search.settings import EffortSettings
from chunkwise.pipeline.search.trainer import Plan, Trained
from chunkwise.pipeline.settings import Settings

_RECORDED = (DataSettings, VectorSettings, EffortSettings, ModelSettings, TrainingSettings)


def lineage_of(settings: Settings, plan: Plan, trained: Trained, warnings: list[str]) -> Lineage:
    rows = plan.recipe.rows
    used: dict[str, SettingValue] = {
        name: getattr(settings, name) for name in ("source", "test", "sha256", "feedback")
    }
    for kind in _RECORDED:
        used |= vars(kind.part_of(settings))
    used |= trained.settings | {"vectors": plan.recipe.vectors.choice}
    # How a file is written shows in its rows, so those settings are no part of the request.
    asked = {each.name: each.default for kind in _RECORDED for each in kind.declared()}
    for each in FormSettings.declared():
        del asked[each.name]
    given = {name: value for name, default in asked.items() if (value := getattr(settings, name)) != default}
    return Lineage(
        code_version=code_version(),
        training_key=plan.key,
        settings=_redacted(used),
        fingerprint=rows.fingerprint,
        split_rule=rows.split_rule,
        columns=rows.columns,
        rows=rows.counts,
        row_labels=rows.labels,
        label_counts=rows.label_counts,
        features=trained.features,
        vector_coverage=trained.vector_coverage,
        warnings=rows.warnings + warnings + trained.warnings,
        weights_sha256=trained.weights_sha256,
        training=trained.training,
        candidates=trained.candidates,
        refit=trained.refit,
        label_map=rows.label_map,
        given=_redacted(given),
        rows_digest=rows.content_key,
        column_notes=rows.column_notes,
        held_out_rows=trained.held_out_rows,
        label_list={
            rows.labels[rows.labels_as_read.index(name)]: text for name, text in rows.label_list.items()
        },
        pile_rows=rows.pile_rows,
    )


def _redacted(settings: dict[str, SettingValue]) -> dict[str, SettingValue]:
    return {name: redact(value) if isinstance(value, str) else value for name, value in settings.items()}


def precedent_of(run: Run[Settings]) -> Precedent | None:
    """Return None if there is no champion."""
    if not (champion := run.registry.aliased(run.name)):
        return None
    lineage = read_lineage(run.registry, champion)
    chosen = [each for each in lineage.candidates if each.chosen]
    is_partial = any(each.encoded_rows for each in chosen)
    used = [] if is_partial else [encoder for each in chosen for encoder in each.encoders]
    side = lineage.settings.get("image_size")
    size = side if isinstance(side, int) else None
    return Precedent(lineage.row_labels, used, size, lineage.columns, is_partial, lineage.label_list)
