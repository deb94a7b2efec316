import re
from pathlib import Path

import numpy as np
import pytest
from support.data import TOPICS, tickets, write_csv
from support.runs import train

from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.report import charts
from chunkwise.pipeline.metrics.calibration import calibration_of
from chunkwise.pipeline.models.history import ChunkRecord, OuterStepRecord, RoundRecord
from chunkwise.pipeline.registry import version_files as records
from chunkwise.pipeline.targets.predictions import Scores

MARKUP = "<script>alert(1)</script>"


def test_users_text_stays_text_and_nothing_is_loaded(registry):
    rows = [
        (f"{text} <img src=x>", MARKUP if label == "login" else label)
        for text, label in tickets(600, noise=0.4)
    ]
    report = Path(train(write_csv(Path("<b>.csv"), rows))["report"]).read_text()
    report = report.replace('href="http://127.0.0.1:4100/#tickets"', "", 1)  # the link to the front page
    assert "&lt;script&gt;" in report
    assert "&lt;img" in report
    assert not re.search(r"<script|<img|<link|url\(|https?://|<b>\.csv", report)


def test_telling_words_are_the_topics_own(registry, source):
    train(source)
    words = records.read_validation(registry, registry.aliased("tickets"), Assessment).examples.words
    assert all(words[label] and set(words[label][:5]) <= set(TOPICS[label].split()) for label in TOPICS)


def test_a_setting_keeps_all_text_out_of_the_report_and_the_registry(registry, home):
    source = write_csv(Path("rows.csv"), tickets(600, noise=0.4))

    def files_with_text():
        stored = [
            path for folder in ("mlflow", "reports") for path in (home / folder).rglob("*") if path.is_file()
        ]
        return {path.name for path in stored if re.search(rb"courier|invoice", path.read_bytes())}

    train(source, report_examples=False)
    assert files_with_text() == set()
    train(source, seed=1)
    assert files_with_text() == {"report.html", "validation.json", "reference.safetensors", "tickets-2.html"}


def test_calibration_error_is_the_mean_gap_between_confidence_and_accuracy():
    is_right, confidence = np.array([1, 1, 1, 0, 1, 0]), np.array([0.95, 0.95, 0.95, 0.95, 0.55, 0.55])
    scores = Scores(np.ones(6, int), is_right, confidence, confidence, confidence, np.ones(6))
    assert calibration_of(scores).error == pytest.approx((4 * 0.2 + 2 * 0.05) / 6)


def test_labels_that_are_confused_stand_together_and_too_many_are_cut():
    confusion = {f"l{number}": {f"l{number}": 9} for number in range(300)}
    confusion["l7"]["l250"] = 3
    matrix = charts.confusion_matrix(confusion)
    assert (len(matrix.labels), matrix.left_out) == (100, 200)
    [mistake] = [cell for cell in matrix.cells if cell.row != cell.column]
    assert (matrix.labels[mistake.row], abs(mistake.row - mistake.column)) == ("l7", 1)


def test_the_timeline_adds_up_each_workers_time_and_skips_a_nights_pause():
    def round_at(start):
        chunks = [ChunkRecord(0, worker, 9, 0.5, start, 1, 0, 2, change_bytes=0) for worker in "ab"]
        return RoundRecord(1, 1, 1, False, 18, 0, 0.5, 0.5, 0, chunks, OuterStepRecord("a", start + 3, 0.5))

    timeline = charts.timeline([round_at(1e9), round_at(1e9 + 40_000)])
    first, second = (dict(zip(charts.TIMELINE_KINDS, lane.seconds, strict=True)) for lane in timeline.lanes)
    assert first == pytest.approx({"fit": 4, "load": 0, "fetch": 2, "average": 1})
    assert (second["average"], timeline.seconds) == (0, 37)


def test_long_labels_that_are_alike_can_be_told_apart():
    stem = "customer_support/payments/card/declined_at_the_terminal"
    names = charts.short_names([f"{stem}_abroad", f"{stem}_at_home", "refund", "x" * 99])
    assert [name[-6:] for name in names[:3]] == ["abroad", "t_home", "refund"]
    assert max(map(len, names)) < 40
