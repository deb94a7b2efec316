"""Which score the gate goes by."""

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.metrics.ranking import RANKING_METRICS, Ranking
from chunkwise.pipeline.registry.version_files import Lineage
from chunkwise.pipeline.targets.predictions import Scores

_SKEWED_FROM = 0.85  # If one label has this share of the rows, always answering it is hard to beat.


def require_fit_metric(rows: Rows, settings: GateSettings) -> None:
    metric = settings.gate_metric
    if metric in RANKING_METRICS and not _can_rank(rows):
        raise InputError(
            f"--gate-metric {metric} needs two labels, and one of them on each row. These rows have "
            f"{rows.learned_labels:,} labels. Leave it out, or give log_loss."
        )
    if metric == "cost" and not rows.target.miss_costs:
        raise InputError("--gate-metric cost needs --miss-cost.")


def metric_for(rows: Rows, settings: GateSettings, lineage: Lineage) -> str:
    if metric := settings.gate_metric:
        return metric if metric in rows.target.metrics else "accuracy"  # Those that it lacks equal this.
    if rows.target.miss_costs:
        return "cost"
    if rows.kind.default_metric != "accuracy":
        return rows.kind.default_metric
    if lineage.is_balanced:  # Class weights give up accuracy on purpose.
        return "macro_f1"
    if _is_skewed(rows):
        return "average_precision" if _can_rank(rows) else "log_loss"
    return rows.target.default_metric


def baseline_metric(rows: Rows, metric: str) -> str:
    """A few rows of a rare label can show that a model ranks them well, and little else. With steep costs,
    even a good model may always give the same answer. In F1, even random guesses beat a constant answer."""
    if metric in (*RANKING_METRICS, "cost", "macro_f1", "micro_f1") or _is_skewed(rows):
        return "auc" if _can_rank(rows) else "log_loss"
    return metric


def on_rows(metric: str, scores: Scores | None = None) -> str:
    """Return the metric, or the log loss in place of a ranking that these rows, or any, may not have."""
    if metric in RANKING_METRICS and not (scores and Ranking.of(scores)):
        return "log_loss"
    return metric


def _can_rank(rows: Rows) -> bool:
    return "auc" in rows.target.metrics and rows.learned_labels == 2


def _is_skewed(rows: Rows) -> bool:
    return (
        "auc" in rows.target.metrics and max(rows.label_counts.values()) >= _SKEWED_FROM * rows.counts.total
    )
