"""Whether live accuracy has fallen. The newest labelled answers are compared with those before them.

This works even where the feedback gives no accuracy, for as long as people keep their habits.
"""

import time
from collections import defaultdict
from collections.abc import Sequence

from chunkwise.pipeline.data.traffic.log_folder import LogFolder, place_of
from chunkwise.pipeline.kinds.column_roles import LOGGED_AT
from chunkwise.pipeline.monitor.comparison import chance_of_so_many
from chunkwise.pipeline.monitor.live import NEARLY_ALL, RECENT_DAYS, Labelled, LoggedAnswers

_WINDOWS = (50, 100, 200, 400, 800, 1600, 3200)  # of the newest labelled answers
_FEWEST_EARLIER = 50
_FALSE_ALARMS = 0.002  # in one look
_LEAST_RISE = 1.25  # of the mistakes. With many rows, any rise is beyond chance.
_NEWS_SECONDS = 7 * 86400


def fall_in(log: LogFolder, name: str) -> str | None:
    return fall_among(LoggedAnswers.read(log, name, days=RECENT_DAYS).labelled)


def fall_among(labelled: Sequence[Labelled]) -> str | None:
    """Describe the fall in a sentence that quotes no row."""
    if not any(each.feedback.received > time.time() - _NEWS_SECONDS for each in labelled):
        return None
    ordered = sorted(labelled, key=lambda each: (_logged_at(each), place_of(each.feedback.prediction_id)))
    for size in _WINDOWS:
        earlier, newest = ordered[:-size], ordered[-size:]
        if len(earlier) >= _FEWEST_EARLIER and (change := _rise_in_mistakes(earlier, newest)):
            since, model = _logged_at(newest[0])[:16].replace("T", " "), newest[-1].feedback.answered_by
            return f"Live accuracy has fallen beyond chance since {since} UTC, last with {model}: {change}."
    return None


def _rise_in_mistakes(earlier: Sequence[Labelled], newest: Sequence[Labelled]) -> str | None:
    wrong_then, wrong_now = (sum(not each.is_right for each in own) for own in (earlier, newest))
    # Confirmations often come later than corrections. So the corrections must have risen among all answers.
    rows_then, rows_now = _answers_spanned(earlier), _answers_spanned(newest)
    if not _has_risen(wrong_then, rows_then, wrong_now, rows_now):
        return None
    if wrong_then >= NEARLY_ALL * len(earlier):
        then, now = wrong_then / rows_then, wrong_now / rows_now
        return f"{now:.1%} of the answers were corrected, against {then:.1%} before"
    # And among the labelled ones, or else people have merely labelled more.
    if not _has_risen(wrong_then, len(earlier), wrong_now, len(newest)):
        return None
    return (
        f"{1 - wrong_now / len(newest):.1%} of the last {len(newest):,} labelled answers were right, against "
        f"{1 - wrong_then / len(earlier):.1%} before"
    )


def _has_risen(then: int, rows_then: int, now: int, rows_now: int) -> bool:
    if now / rows_now <= _LEAST_RISE * then / rows_then:
        return False
    return chance_of_so_many(now, rows_now, then, rows_then) < _FALSE_ALARMS / len(_WINDOWS)


def _answers_spanned(labelled: Sequence[Labelled]) -> int:
    """Count the answers from the first of these to the last. Each file numbers its own."""
    numbers = defaultdict[str, list[int]](list)
    for stem, number in filter(None, (place_of(each.feedback.prediction_id) for each in labelled)):
        numbers[stem].append(number)
    return sum(max(own) - min(own) + 1 for own in numbers.values())


def _logged_at(answer: Labelled) -> str:
    return str((answer.feedback.row or {})[LOGGED_AT])
