"""The settings of the gate and the report."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from chunkwise.pipeline.core.setting_fields import Declared, absolute_place, seconds_of, setting

Metric = Literal[
    "accuracy", "macro_f1", "log_loss", "micro_f1", "precision_at_1", "auc", "average_precision", "cost"
]


@dataclass(frozen=True)
class GateSettings(Declared):
    group: ClassVar = "the gate, which decides whether the new model becomes champion"

    min_accuracy: float = setting(
        0.0, "Hold a model whose test accuracy is lower than this.", least=0, most=1
    )
    gate_metric: Metric | None = setting(
        None,
        "Compare models by this metric. The default suits the rows: accuracy, or average_precision for a "
        "rare label, log_loss for a table, micro_f1 for several labels a row, and cost with --miss-cost.",
    )
    tolerance: float = setting(
        0.0, "Promote a model that is worse than the champion by at most this much.", least=0
    )
    must_pass: str | None = setting(
        None,
        "Never train on the rows of this file, and hold a model that gets one wrong that the champion has "
        "right.",
        anchor=absolute_place,
    )
    promote: bool = setting(True, "Make the model champion if it passes the gate.")
    accept_data_change: bool = setting(
        False, "Accept any change in the data that would hold this run, as `models accept` does afterwards."
    )
    max_data_age: str | None = setting(
        None, "Hold the run if the data is older than this, such as 36h or 7d."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_data_age:
            seconds_of(self.max_data_age)


@dataclass(frozen=True)
class ValidationSettings(GateSettings):
    report_examples: bool | None = setting(
        None,
        "Store texts in the registry: examples for the report and --explain, and test rows for the gate. By "
        "default only the embedded registry gets them.",
    )
