"""What a source holds, read exactly as training would read it."""

from pathlib import Path
from typing import Any

from chunkwise.pipeline.sources.rows import write_rows
from chunkwise.pipeline.sources.split import SplitColumns


def summarize(path: Path, name: str, text_column: str | None, label_column: str | None) -> dict[str, Any]:
    facts, problem = write_rows(None, (path, name), None, text_column, label_column, SplitColumns())
    return {
        "rows": sum(facts["counts"].values()),
        "labels": facts["label_counts"],
        "split": facts["counts"],
        "columns": facts["columns"],
        "fingerprint": facts["fingerprint"],
        "warnings": facts["warnings"] + ([f"It cannot be trained on. {problem}"] if problem else []),
    }
