"""Live accuracy: how the answers in a log compare with the feedback on them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from chunkwise.pipeline.core.intervals import Interval, share_interval
from chunkwise.pipeline.data.traffic.counts import Counts, answer_counts
from chunkwise.pipeline.data.traffic.feedback import (
    Feedback,
    is_right,
    name_of,
    read_feedback,
    unmatched_warnings,
)
from chunkwise.pipeline.data.traffic.log_folder import LogFolder, day_of
from chunkwise.pipeline.kinds.column_roles import GUESS_NAMES

RECENT_DAYS = 30
NEARLY_ALL = 0.8
_SHOWN_VERSIONS, _SHOWN_DAYS = 3, 7
_UNEVEN_ERRORS, _LEAST_UNEVEN = 2.6, 0.005  # in the mean probability
_TELLING_LABELS = 200  # A day with fewer cannot show that its labels are fairer than its version's.

Basis = Literal["labels", "no_labels", "only_corrections", "uneven"]
_WHY_NONE = {
    "no_labels": "no labels yet",
    "only_corrections": "no accuracy, as the feedback holds nearly only corrections",
    "uneven": "no accuracy, as the labelled rows are no fair sample",
}


class Labelled(NamedTuple):
    """An answer that has got feedback."""

    feedback: Feedback
    guess: str
    probability: float
    is_right: bool

    @classmethod
    def of(cls, feedback: Feedback) -> "Labelled":
        assert feedback.row
        guess, probability = (feedback.row[name] for name in GUESS_NAMES)
        return cls(feedback, guess, probability, is_right(guess, feedback.labels or []))


class LiveScores(Struct, frozen=True):
    version: int | None  # None stands for all versions, and for all days.
    day: str | None
    answered: int
    labelled: int
    corrected: int
    labelled_share: float
    basis: Basis  # With any but `labels`, there is no accuracy.
    accuracy: float | None
    interval: Interval | None
    estimate: float | None  # from the calibrated probabilities alone

    def __str__(self) -> str:
        if self.accuracy is not None and self.interval:
            score = f"accuracy {self.accuracy:.1%} ({self.interval.low:.1%} to {self.interval.high:.1%})"
        else:
            score = _WHY_NONE[self.basis] + (
                "" if self.estimate is None else f"; an estimate is {self.estimate:.1%}"
            )
        labels = f", of which {self.labelled_share:.1%} have a label and {self.corrected:,} were corrected"
        return f"{score}; {self.answered:,} rows{labels if self.labelled else ''}"


class Live(Struct, frozen=True):
    total: LiveScores
    versions: list[LiveScores]
    days: list[LiveScores]  # of each version
    unmatched: int  # ids of the feedback that match no logged row

    def lines(self) -> list[str]:
        """Describe the newest versions and days."""
        lines = [f"version {each.version}: {each}" for each in self.versions[::-1][:_SHOWN_VERSIONS]]
        newest_first = sorted(self.days, key=lambda each: (each.day, each.version), reverse=True)
        lines += [f"{each.day}, version {each.version}: {each}" for each in newest_first[:_SHOWN_DAYS]]
        return lines + unmatched_warnings(self.unmatched)


class LoggedAnswers(NamedTuple):
    """What a log has of one model."""

    counts: dict[tuple[int, str], Counts]  # by version and day
    labelled: list[Labelled]
    unmatched: int

    @classmethod
    def read(
        cls, log: LogFolder, name: str, version: int | None = None, days: int | None = None
    ) -> "LoggedAnswers":
        """Without `version` or `days`, take all."""
        since = f"{datetime.now(UTC) - timedelta(days - 1):%F}" if days else ""

        def is_wanted(title: str) -> bool:
            return name_of(title) == name and version in (None, version_of(title))

        feedback, counts = read_feedback(log, since), defaultdict[tuple[int, str], Counts](Counts)
        for title, day, own in answer_counts(log, since):
            if is_wanted(title):
                counts[version_of(title), day].add(own)
        labelled = [
            Labelled.of(each)
            for each in feedback
            if is_wanted(each.answered_by) and day_of(each.prediction_id) >= since
        ]
        return cls(counts, labelled, sum(not each.row for each in feedback))

    def live(self) -> Live:
        by_day = defaultdict[tuple[int, str], list[Labelled]](list)
        for each in self.labelled:
            by_day[version_of(each.feedback.answered_by), day_of(each.feedback.prediction_id)].append(each)

        def scores(keys: Iterable[tuple[int, str]], version: int | None, day: str | None) -> LiveScores:
            counts, labelled = Counts(), []
            for key in keys:
                counts.add(self.counts.get(key, Counts()))
                labelled += by_day[key]
            return _scores(counts, labelled, version, day)

        keys = sorted({*self.counts, *by_day})
        numbers = sorted({version for version, _ in keys})
        versions = {each: scores((key for key in keys if key[0] == each), each, None) for each in numbers}
        days = [_as_part_of(versions[key[0]], scores([key], *key)) for key in keys]
        return Live(scores(keys, None, None), list(versions.values()), days, self.unmatched)


def version_of(title: str) -> int:
    """A model that never had a version counts as 0."""
    number = title.rpartition("/")[2]
    return int(number) if number.isdecimal() else 0


def _scores(counts: Counts, labelled: Sequence[Labelled], version: int | None, day: str | None) -> LiveScores:
    answered, corrected = max(counts.rows, len(labelled)), sum(not each.is_right for each in labelled)
    share, basis = len(labelled) / max(answered, 1), _basis(counts, labelled, corrected)
    accuracy = 1 - corrected / len(labelled) if basis == "labels" else None
    interval = None if accuracy is None else share_interval(accuracy, len(labelled))
    # A calibrated model is right as often as it says, for as long as the labels keep their meaning.
    estimate = counts.probability / counts.rows if counts.rows and not counts.uncalibrated else None
    return LiveScores(
        version, day, answered, len(labelled), corrected, share, basis, accuracy, interval, estimate
    )


def _basis(counts: Counts, labelled: Sequence[Labelled], corrected: int) -> Basis:
    if not labelled:
        return "no_labels"
    if counts.rows and len(labelled) >= 0.95 * counts.rows:  # No choice of rows is left to bias it.
        return "labels"
    if corrected >= NEARLY_ALL * len(labelled):
        return "only_corrections"
    if not counts.rows:  # The log was deleted before it was ever counted.
        return "uneven"
    # Wrong answers are less sure. So if people prefer to label those, it shows in the probabilities.
    mean = counts.probability / counts.rows
    error = math.sqrt(max(counts.squared_probability / counts.rows - mean**2, 0) / len(labelled))
    gap = abs(sum(each.probability for each in labelled) / len(labelled) - mean)
    return "uneven" if gap > max(_UNEVEN_ERRORS * error, _LEAST_UNEVEN) else "labels"


def _as_part_of(whole: LiveScores, day: LiveScores) -> LiveScores:
    is_telling = day.labelled >= _TELLING_LABELS or day.labelled_share >= 0.95
    if day.basis != "labels" or whole.basis == "labels" or is_telling:
        return day
    return structs.replace(day, basis="uneven", accuracy=None, interval=None)
