"""The settings that say how a file becomes labelled rows, and how those are split."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import absolute_place, setting
from chunkwise.pipeline.data.formats.settings import FormSettings

ONLY_FOR_TEXTS = (
    "--labels and --use-unlabelled are for texts with one label each. Pass --skip-unlabelled instead."
)


@dataclass(frozen=True)
class DataSettings(FormSettings):
    group: ClassVar = "columns and the split"

    label_column: str | None = setting(
        None, "Read the label from this column, or from several, as in tag_* or area,topic."
    )
    multi_label: bool | None = setting(
        None, "Let a row have several labels, as in a|b. Lists of labels imply it."
    )
    skip_unlabelled: bool = setting(False, "Leave out the rows without a label, however many there are.")
    use_unlabelled: bool = setting(False, "Learn from the texts without a label too, if that helps.")
    labels: str | None = setting(
        None,
        "Take the labels from this file, with the columns label and perhaps description. The rows then need "
        "none.",
        anchor=absolute_place,
    )
    keep_unlabelled: bool = setting(False, "Take a row without a label for one to which no label applies.")
    label_separator: str | None = setting(
        None, "Split a cell into labels at this text. By default it is one of | # ; and the comma."
    )
    label_map: str | None = setting(
        None, "Rename, merge or drop labels, as this file of old and new names says.", anchor=absolute_place
    )
    numeric_columns: str | None = setting(
        None, "Read these columns as numbers, as in age,price or pixel*.", is_list=True
    )
    categorical_columns: str | None = setting(
        None, "Read these columns as categories, as in channel,plan.", is_list=True
    )
    date_columns: str | None = setting(None, "Read these columns as dates.", is_list=True)
    exclude_columns: str | None = setting(None, "Do not learn from these columns.", is_list=True)
    all_columns: bool = setting(
        False, "Learn from all columns, also beside a text, and also from those that the champion lacks."
    )
    weight_column: str | None = setting(None, "Weigh each row by this column, in training and in the scores.")
    split_by: Literal["key", "order"] | None = setting(
        None,
        "With key, a hash of each row picks the test rows. With order, the last rows of the file are the "
        "test rows. The default is key, or order for a click log.",
    )
    id_column: str | None = setting(
        None, "Identify rows by this column. Of rows with the same id, only the last counts."
    )
    group_column: str | None = setting(
        None, "Keep the rows that share a value of this column on one side of the split."
    )
    time_column: str | None = setting(None, "Test on the rows that are newest by this column.")
    slice_column: str | None = setting(
        None, "Give the scores for each value of this column. A run is held if one vanishes or gets worse."
    )
    combined_labels: bool = setting(False, "Take a cell such as a,b for one label of its own.")
    strip_mail: bool = setting(False, "Have the model ignore mail headers, quoted lines and signatures.")

    @property
    def field_flags(self) -> dict[str, str | None]:
        """Return the flags that give a table's columns their roles, with their values."""
        return {
            "--numeric-columns": self.numeric_columns,
            "--categorical-columns": self.categorical_columns,
            "--date-columns": self.date_columns,
        }

    @property
    def asks_for_table(self) -> bool:
        return self.all_columns or self.text_column == "none" or any(self.field_flags.values())

    @property
    def has_pile(self) -> bool:
        """Tell whether the rows without a label are to be learned from."""
        return self.use_unlabelled or (bool(self.labels) and not self.skip_unlabelled)

    @property
    def allows_unlabelled(self) -> bool:
        return self.skip_unlabelled or self.has_pile

    @property
    def takes_combinations(self) -> bool:
        """Tell whether the user has said what a cell such as a|b means."""
        return bool(self.combined_labels or self.multi_label)

    @property
    def remedy_for_empty_labels(self) -> str:
        remedy = "Fill them in, or pass --skip-unlabelled"
        if self.multi_label:
            return f"{remedy}. If no label applies to them, pass --keep-unlabelled"
        return f"{remedy}. To learn from such texts too, pass --use-unlabelled"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_by and self.time_column:
            raise InputError("Give --split-by or --time-column, not both.")
        if self.skip_unlabelled and self.keep_unlabelled:
            raise InputError("Give --skip-unlabelled or --keep-unlabelled, not both.")
        if self.skip_unlabelled and self.use_unlabelled:
            raise InputError("Give --skip-unlabelled or --use-unlabelled, not both.")
        if self.keep_unlabelled or self.label_separator:
            if self.multi_label is False:
                raise InputError("--keep-unlabelled and --label-separator need --multi-label.")
            object.__setattr__(self, "multi_label", True)
        if self.multi_label and self.combined_labels:
            raise InputError("Give --multi-label or --combined-labels, not both.")
        if (self.labels or self.use_unlabelled) and (self.multi_label or self.asks_for_table):
            raise InputError(ONLY_FOR_TEXTS)
