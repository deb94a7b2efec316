"""The settings of training that apply to every model."""

import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import Declared, setting

Rule = Literal["scaled", "touched", "mean"]
FALSE_ALARMS = 0.02
_MOST_COST = 1_000_000
# A label may hold commas and equals signs.
_COST = re.compile(r"\s*(?:(?P<label>.+?)\s*=\s*)?(?P<cost>\d*\.?\d+(?:e[+-]?\d+)?)\s*(?:,|$)")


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
    miss_cost: str | float | None = setting(
        None,
        "Answer so that missing the rarer of two labels costs as much as this many false alarms. With more "
        "labels, give LABEL=COST for each that does not cost 1.",
        is_list=True,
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.given_costs and self.class_weight == "balanced":
            raise InputError("--miss-cost needs true probabilities, so leave out --class-weight balanced.")

    @property
    def given_costs(self) -> dict[str | None, float]:
        """Return the costs by their labels. None stands for the rarer label."""
        if not (text := str(self.miss_cost or "").strip()):
            return {}
        entries = list(_COST.finditer(text))
        costs = {each["label"]: float(each["cost"]) for each in entries}
        is_whole = "".join(each[0] for each in entries) == text and (None not in costs or len(entries) == 1)
        if not (is_whole and all(1 / _MOST_COST <= each <= _MOST_COST for each in costs.values())):
            raise InputError(
                "--miss-cost must be a number such as 5, or a list such as fraud=20,abuse=2.5, not "
                f"{text!r}. A cost lies between {1 / _MOST_COST:f} and {_MOST_COST:,}."
            )
        return costs

    @property
    def marks_scope(self) -> bool:
        return self.out_of_scope or self.other_label is not None or self.false_alarms is not None
