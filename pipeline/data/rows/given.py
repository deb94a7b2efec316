"""What a run reads before its source: the label map, the list of labels, and the like."""

from dataclasses import dataclass, field

from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.data.fetch.snapshots import Snapshot
from chunkwise.pipeline.data.rows.label_list import LabelList, read_label_list
from chunkwise.pipeline.data.rows.label_map import LabelMap, read_label_map
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.store.outputs import output_key


@dataclass(frozen=True)
class Given:
    """What a run knows beside its source and its settings."""

    label_map: LabelMap = field(default_factory=LabelMap)
    champion: Columns | None = None  # If the columns are still to be chosen, these keep their roles.
    label_list: LabelList = field(default_factory=dict)
    feedback: Snapshot | None = None

    @classmethod
    def of(cls, settings: DataSettings) -> "Given":
        return cls(read_label_map(settings.label_map), label_list=read_label_list(settings.labels))

    @property
    def listed(self) -> LabelList:
        """Return the list under the names that the map gives."""
        merged: dict[str, list[str]] = {}
        for label, description in sorted(self.label_list.items()):
            merged.setdefault(self.label_map(label), []).append(description)
        return {label: " ".join(filter(None, texts)) for label, texts in merged.items() if label}

    @property
    def content_key(self) -> str:
        return output_key(self.label_map, to_plain(self.champion), self.label_list, self.feedback)
