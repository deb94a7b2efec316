"""A run's report: one HTML file that loads nothing from the network and runs no script."""

import functools
from collections.abc import Mapping
from pathlib import Path

import jinja2

from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.report import charts
from chunkwise.pipeline.gate.verdict import Verdict, explained, paragraphs_of
from chunkwise.pipeline.metrics.standard import most_confused, shown, shown_gain, shown_interval
from chunkwise.pipeline.models.history import RoundRecord
from chunkwise.pipeline.registry.version_files import Lineage

_MOST_CURVE_POINTS = 400
_FEWEST_BIN_ROWS = 5  # The accuracy of fewer rows is mostly noise.


def render_report(
    title: str,
    verdict: Verdict,
    lineage: Lineage,
    assessment: Assessment,
    rounds: list[RoundRecord],
    seconds: Mapping[str, float],
) -> str:
    return (
        templates()
        .get_template("report.html.jinja")
        .render(
            title=title,
            verdict=verdict,
            lineage=lineage,
            assessment=assessment,
            seconds=seconds,
            warnings=lineage.warnings + assessment.warnings(lineage.rows.test),
            curves=(_learning_curves(rounds) if rounds else {}) | _confidence_curves(assessment),
            confusions=most_confused(assessment.confusion),
            matrix=charts.confusion_matrix(assessment.confusion),
            timeline=charts.timeline(rounds) if rounds else None,
        )
    )


@functools.cache
def templates(*more_folders: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, *more_folders]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format}
    environment.globals |= {
        "explained": explained,
        "paragraphs_of": paragraphs_of,
        "shown": shown,
        "shown_interval": shown_interval,
        "shown_gain": shown_gain,
        "charts": charts,
    }
    return environment


def _learning_curves(rounds: list[RoundRecord]) -> dict[str, charts.LineChart]:
    def losses(is_finishing: bool) -> list[tuple[float, float]]:
        own = [each for each in rounds if each.finishing == is_finishing]
        return [(each.epoch - 1 + each.round / each.rounds, each.loss) for each in own[::every]]

    scored = [(each.epoch, each.validation) for each in rounds if each.validation]
    every = 1 + len(rounds) // _MOST_CURVE_POINTS
    loss: dict[str, charts.Points] = {
        "validation": [(epoch, each.loss) for epoch, each in scored],
        "training": losses(False),
        "finish, on all rows": losses(True),
    }
    curves = {
        "loss": charts.line_chart({name: points for name, points in loss.items() if points}, "g", "g", 1)
    }
    if scored:  # After cross-validation, the final model has no validation rows.
        accuracy = {"validation": [(epoch, each.accuracy) for epoch, each in scored]}
        curves["accuracy"] = charts.line_chart(accuracy, "g", "%", 1)
    return curves


def _confidence_curves(assessment: Assessment) -> dict[str, charts.LineChart]:
    calibration, routing = assessment.calibration, assessment.routing
    bins = [(each.confidence, each.accuracy) for each in calibration.bins if each.rows >= _FEWEST_BIN_ROWS]
    lowest = min([0.5, *(confidence for confidence, _ in bins)])
    precision = {"test rows": calibration.precision_by_share}
    if routing:
        precision["target"] = [(0, routing.target_precision), (1, routing.target_precision)]
    return {
        "reliability": charts.line_chart({"test rows": bins, "ideal": [(lowest, lowest), (1, 1)]}, "%", "%"),
        "precision": charts.line_chart(precision, "%", "%"),
    }
