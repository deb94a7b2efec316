"""The settings that say how a file is written."""

import codecs
from dataclasses import dataclass
from typing import ClassVar, Literal

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import setting
from chunkwise.pipeline.data.fetch.settings import Selection


@dataclass(frozen=True)
class FormSettings(Selection):
    """Each is worked out from the file unless it is given."""

    group: ClassVar = "how the file is written (worked out from the file unless you say)"

    text_column: str | None = setting(
        None,
        "Read the text from this column, or from several, as in subject,body.",
        is_list=True,
    )
    encoding: str | None = setting(None, "Decode the file with this encoding, such as cp1251.")
    separator: str | None = setting(None, "Split the cells at this character. Write tab or space for those.")
    header: bool | None = setting(None, "Say whether the first row names the columns.")
    skip_lines: int | None = setting(None, "Skip this many lines above the table.", least=0)
    quotes: bool | None = setting(None, "Say whether double quotes can enclose a cell.")
    decimal: Literal["point", "comma"] | None = setting(
        None, "Say which mark stands before the decimals, where a number such as 1,234 leaves a doubt."
    )
    sheet: str | None = setting(None, "Read this sheet of a workbook.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if named := {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or ""):
            object.__setattr__(self, "separator", named)
        if self.separator and (len(self.separator) > 1 or self.separator in '"\r\n'):
            raise InputError(f"--separator must be one character, tab or space, not {self.separator!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, ValueError):
            raise InputError(f"--encoding {self.encoding} is unknown. Give one such as cp1251.") from None

    def named_columns(self) -> list[str]:
        """Return the values of all the settings that name columns."""
        return [value for name, value in vars(self).items() if "_column" in name and isinstance(value, str)]
