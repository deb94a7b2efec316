"""The settings of training that apply to every model."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from chunkwise.pipeline.core.setting_fields import Declared, setting

Rule = Literal["scaled", "touched", "mean"]
FALSE_ALARMS = 0.02


@dataclass(frozen=True)
class TrainingSettings(Declared):
    group: ClassVar = "training"

    chunks: int | None = setting(
        None,
        "Train this many parts side by side, and average them. By default it depends on the number of rows.",
        least=1,
        most=4096,
    )
    class_weight: Literal["none", "balanced"] = setting(
        "none", "With balanced, every label has the same total weight, however many rows it has."
    )
    # Only this default stayed level with one chunk on long and short texts alike. See docs/benchmarks.md.
    averaging: Rule = setting("scaled", "Merge the chunks' changes by this rule.")
    optimizer_state: Literal["average", "reset"] = setting(
        "average", "Do this to the optimizer's state at each averaging."
    )
    train_on_validation: bool = setting(
        True, "Once the best epoch is chosen, finish by training on the validation rows too."
    )
    target_precision: float | None = setting(
        None,
        "Mark answers as unsure, so that this share of the others is right, such as 0.95.",
        above=0,
        below=1,
    )
    out_of_scope: bool = setting(False, "Also mark the inputs to which none of the labels applies.")
    other_label: str | None = setting(
        None, "Take the rows of this label for examples of what is out of scope. It implies --out-of-scope."
    )
    false_alarms: float | None = setting(
        None,
        f"Mark about this share of ordinary rows as out of scope. It implies --out-of-scope. The default is "
        f"{FALSE_ALARMS}.",
        least=0,
        below=1,
    )

    @property
    def marks_scope(self) -> bool:
        return self.out_of_scope or self.other_label is not None or self.false_alarms is not None
