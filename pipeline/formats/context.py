"""What the readers of one source share: the user's word on its form, and what they have to say of it."""

from dataclasses import dataclass, field
from typing import Any

from chunkwise.pipeline.settings import FormSettings

_MOST_NOTES = 20  # a folder of a thousand files would say the same a thousand times


@dataclass
class Reading:
    form: FormSettings = field(default_factory=FormSettings)
    known_names: list[str] = field(default_factory=list)  # of columns that a header is likely to have
    needs_labels: bool = True  # without them, a file may also be one text a line
    needs_cells: bool = True  # without them, a reader that packs the rows gives only their labels
    warnings: list[str] = field(default_factory=list)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # how the first few were read

    def warn(self, message: str) -> None:
        if message not in self.warnings and len(self.warnings) < _MOST_NOTES:
            self.warnings.append(message)

    def note(self, file: str, **how: Any) -> None:
        if file in self.files or len(self.files) < _MOST_NOTES:
            self.files.setdefault(file, {}).update(how)

    def expected_names(self) -> list[str]:
        given = [value for name, value in vars(self.form).items() if "_column" in name and value]
        return [part for name in (*given, *self.known_names) for part in (name, *name.split(","))]


def how_read(file: str, how: dict[str, Any]) -> str:
    """One file's notes, for a person."""
    words = [how.get("format"), how.get("encoding")]
    words += [f"{key} {how[key]!r}" for key in ("sheet", "separator") if key in how]
    words += [f"no {key}" for key in ("header", "quotes") if how.get(key) is False]
    return f"{file}: {', '.join(filter(None, words))}"
