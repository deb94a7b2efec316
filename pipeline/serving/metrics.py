"""What `/metrics` shows. With several workers, Prometheus's client adds theirs up through a folder."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import structs
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily, Metric

from chunkwise.pipeline.data.traffic.feedback import Receipt
from chunkwise.pipeline.monitor.live import Live
from chunkwise.pipeline.serving.questions import Answers
from chunkwise.pipeline.targets.label_arrays import each_name
from chunkwise.pipeline.targets.target import Target

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_LIVE = {
    "accuracy": "The share of the labelled answers that were right, if those are a fair sample.",
    "accuracy_low": "The lower end of its 95% interval.",
    "accuracy_high": "The upper end.",
    "estimate": "An estimate of the accuracy, from the probabilities alone.",
    "labelled_share": "The share of the answers that have a label.",
    "answered": "Answers.",
    "corrected": "Answers that were corrected.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        self._requests = Counter("chunkwise_requests", "Requests.", ["route", "status"], registry=own)
        self._seconds = Histogram(
            "chunkwise_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=own
        )
        self._rows = Counter("chunkwise_rows", "Rows that were answered.", registry=own)
        self._labels = Counter("chunkwise_predictions", "Rows by their label.", ["label"], registry=own)
        self._marks = Counter(
            "chunkwise_marked", "Rows that are unsure or out of scope.", ["mark"], registry=own
        )
        self._feedback = Counter("chunkwise_feedback", "Labels that were taken.", ["matched"], registry=own)
        self._shadow = Counter("chunkwise_shadow_rows", "Rows for the shadow.", ["outcome"], registry=own)
        self._version = Gauge(
            "chunkwise_model_version", "The served version.", registry=own, multiprocess_mode="mostrecent"
        )
        self._problems = Gauge(
            "chunkwise_problems", "How many /health lists.", registry=own, multiprocess_mode="livemax"
        )

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, int(status)).inc()
        self._seconds.labels(route).observe(seconds)

    def count_answers(self, answers: Answers, target: Target) -> None:
        self._rows.inc(len(labels := answers.get(target.answer_column, [])))
        for label in each_name(labels):
            self._labels.labels(label).inc()
        for mark in ("unsure", "out_of_scope"):
            if rows := sum(answers.get(mark, [])):
                self._marks.labels(mark).inc(rows)

    def count_feedback(self, receipt: Receipt) -> None:
        self._feedback.labels("true").inc(receipt.accepted - len(receipt.unmatched))
        self._feedback.labels("false").inc(len(receipt.unmatched))

    def count_shadow(self, outcome: str, rows: int) -> None:
        self._shadow.labels(outcome).inc(rows)

    def note_problems(self, count: int) -> None:
        self._problems.set(count)

    def text(self, version: int | None) -> bytes:
        self._version.set(version or 0)
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        _forget_dead_workers()
        multiprocess.MultiProcessCollector(shared := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(shared)


def live_text(live: Live) -> bytes:
    """All workers share the log, so these need no adding up. A figure that is not known is left out."""
    gauges = {
        name: GaugeMetricFamily(f"chunkwise_live_{name}", help, labels=["version", "day"])
        for name, help in _LIVE.items()
    }
    for each in [*live.versions, *live.days]:
        values = structs.asdict(each)
        if each.interval:
            values |= {"accuracy_low": each.interval.low, "accuracy_high": each.interval.high}
        for name, gauge in gauges.items():
            if values.get(name) is not None:
                gauge.add_metric([str(each.version), each.day or "all"], values[name])
    return generate_latest(_Fixed(list(gauges.values())))


class _Fixed(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def _forget_dead_workers() -> None:
    """uvicorn replaces a worker without telling anyone, and its last problem would count for ever."""
    for file in Path(os.environ[SHARED_FOLDER]).glob("gauge_live*"):
        worker = int(file.stem.rpartition("_")[2])
        try:
            os.kill(worker, 0)
        except OSError:
            with suppress(FileNotFoundError):  # Another worker is doing the same.
                multiprocess.mark_process_dead(worker)  # type: ignore[no-untyped-call]
