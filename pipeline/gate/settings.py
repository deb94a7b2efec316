"""The settings of the gate and the report."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from chunkwise.pipeline.core.setting_fields import Declared, seconds_of, setting


@dataclass(frozen=True)
class GateSettings(Declared):
    group: ClassVar = "the gate, which decides whether the new model becomes champion"

    min_accuracy: float = setting(
        0.0, "Hold a model whose test accuracy is lower than this.", least=0, most=1
    )
    gate_metric: Literal["accuracy", "macro_f1", "log_loss", "micro_f1", "precision_at_1"] | None = setting(
        None,
        "Compare models by this metric. The default is accuracy, or micro_f1 for several labels a row, or "
        "macro_f1 with --class-weight balanced. For a table it is log_loss.",
    )
    tolerance: float = setting(
        0.0, "Promote a model that is worse than the champion by at most this much.", least=0
    )
    promote: bool = setting(True, "Make the model champion if it passes the gate.")
    accept_data_change: bool = setting(
        False, "Accept the change in the rows, labels, columns or routing that held a run."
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
