"""A run's report: one HTML file that loads nothing from the network and runs no script."""

import functools
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import jinja2

from chunkwise.pipeline.gate.assessment import Assessment, Comparison
from chunkwise.pipeline.gate.report import charts
from chunkwise.pipeline.gate.verdict import Verdict, explained, failed_checks, paragraphs_of
from chunkwise.pipeline.metrics.standard import shown, shown_gain, shown_interval
from chunkwise.pipeline.models.history import RoundRecord
from chunkwise.pipeline.registry import Version
from chunkwise.pipeline.registry.version_files import Lineage

FRONT_PAGE_PORT = 4100
_FRONT_PAGE = f"http://127.0.0.1:{FRONT_PAGE_PORT}/"
_WORD_ENDS = re.compile(r"(?<=[_/.|])")
_MOST_CURVE_POINTS = 400
_FEWEST_BIN_ROWS = 5  # The accuracy of fewer rows is mostly noise.


class LabelMove(NamedTuple):
    label: str
    rows: int
    before: int  # of those rows, how many the champion finds
    now: int

    @property
    def change(self) -> int:
        return self.now - self.before


def render_report(
    version: Version,
    verdict: Verdict,
    lineage: Lineage,
    assessment: Assessment,
    rounds: list[RoundRecord],
    seconds: Mapping[str, float],
) -> str:
    confused = assessment.wrong_rows.confused if assessment.wrong_rows else []
    return _render(
        "report.html.jinja",
        version,
        verdict=verdict,
        lineage=lineage,
        assessment=assessment,
        findings=failed_checks(verdict, assessment.tables),
        moves=_label_moves(assessment.comparison),
        seconds=seconds,
        warnings=lineage.warnings + assessment.warnings(lineage.rows.test),
        curves=(_learning_curves(rounds) if rounds else {}) | _confidence_curves(assessment),
        confused=confused,
        anchors={(each.label, each.predicted): f"confusion-{at}" for at, each in enumerate(confused, 1)},
        matrix=charts.confusion_matrix(assessment.confusion),
        timeline=charts.timeline(rounds) if rounds else None,
    )


def render_untested(version: Version, verdict: Verdict, lineage: Lineage) -> str:
    return _render("untested.html.jinja", version, verdict=verdict, lineage=lineage)


def _render(name: str, version: Version, **values: object) -> str:
    made = f"{datetime.fromtimestamp(version.created).astimezone():%F %H:%M %Z}"
    return templates().get_template(name).render(values, version=version, made=made, front_page=_FRONT_PAGE)


def with_front_page_here(report: bytes) -> bytes:
    """The front page may have another port, as behind a tunnel. Users' text has no bare quotes."""
    return report.replace(f'href="{_FRONT_PAGE}'.encode(), b'href="/')


@functools.cache
def templates(*more_folders: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, *more_folders]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format, "words": _WORD_ENDS.split}
    environment.globals |= {
        "explained": explained,
        "paragraphs_of": paragraphs_of,
        "shown": shown,
        "shown_interval": shown_interval,
        "shown_gain": shown_gain,
        "charts": charts,
    }
    return environment


def _label_moves(comparison: Comparison | None) -> list[LabelMove]:
    """Return the labels whose rows the two models find unequally often, the largest loss first."""
    if not comparison or comparison.is_by_record:
        return []
    moves = [
        LabelMove(label, rows, before, comparison.model_recall[label].right)
        for label, (before, rows) in comparison.champion_recall.items()
    ]
    return sorted((each for each in moves if each.change), key=lambda each: each.change)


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
    curves = {"loss": charts.line_chart(loss, "g", "g", 1)}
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
    curves = {
        "reliability": charts.line_chart({"test rows": bins, "ideal": [(lowest, lowest), (1, 1)]}, "%", "%"),
        "precision": charts.line_chart(precision, "%", "%"),
    }
    if cuts := assessment.cuts:
        series: dict[str, charts.Points] = {
            "precision": [
                (each.probability, each.precision) for each in cuts.curve if each.precision is not None
            ],
            "recall": [(each.probability, each.recall) for each in cuts.curve],
            "the model's cut": [(cuts.used.probability, 0), (cuts.used.probability, 1)],
        }
        curves["cuts"] = charts.line_chart(series, "%", "%")
    return curves
