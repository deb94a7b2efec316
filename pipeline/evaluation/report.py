"""A run's report: one HTML file that loads nothing from the network."""

from pathlib import Path
from typing import Any

import jinja2

from chunkwise.pipeline.evaluation.gate import Verdict
from chunkwise.pipeline.evaluation.metrics import METRIC_NAMES, shown

_MOST_CONFUSIONS = 15


def most_confused(confusion: dict[str, dict[str, int]], most: int) -> list[tuple[str, str, int]]:
    """The commonest mistakes, as (true label, predicted label, rows)."""
    mistakes = [
        (true, said, rows) for true in confusion for said, rows in confusion[true].items() if said != true
    ]
    return sorted(mistakes, key=lambda mistake: -mistake[2])[:most]


def render_report(title: str, verdict: Verdict, lineage: dict[str, Any], validation: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        title=title,
        verdict=verdict,
        lineage=lineage,
        validation=validation,
        confusions=most_confused(validation["confusion"], _MOST_CONFUSIONS),
        metric_names=METRIC_NAMES,
        shown=shown,
    )
