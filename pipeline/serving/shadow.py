"""`serve --shadow`: another version answers the same rows, in the gaps between the real requests."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from chunkwise.pipeline.core.errors import InputError, describe, listed
from chunkwise.pipeline.core.fast_paths import plain_code
from chunkwise.pipeline.data.traffic.feedback import ShadowAnswer
from chunkwise.pipeline.data.traffic.log_folder import SHADOW, Appender, LogFolder
from chunkwise.pipeline.kinds.column_roles import PREDICTION_ID
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.serving.following import Follower
from chunkwise.pipeline.serving.metrics import Metrics
from chunkwise.pipeline.serving.questions import Answers
from chunkwise.pipeline.serving.request_log import answer_text
from chunkwise.pipeline.serving.settings import MOST_BODY_BYTES, MOST_ROWS

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.02
_REST = 4  # times as long as it has worked. So it takes at most a fifth of the time.
_ROWS_AT_ONCE = 32


class _Waiting(NamedTuple):
    """One row that has been answered."""

    served: Classifier
    prediction_id: str
    content: bytes
    served_guess: str


def require_same_inputs(shadow: Classifier, served: Classifier) -> None:
    if lacking := served.kind.lacks(shadow.kind):
        raise InputError(f"--shadow {shadow.title} reads {listed(lacking)}, and {served.title} does not.")


class Shadow:
    """What does not fit into its short queue is dropped. Call it from the event loop."""

    def __init__(
        self, follower: Follower, folder: LogFolder, metrics: Metrics, is_busy: Callable[[], bool]
    ) -> None:
        self._follower, self._appender = follower, Appender(folder.path)
        self._metrics, self._is_busy = metrics, is_busy
        self._waiting, self._waiting_bytes = deque[_Waiting](), 0
        self._worker: asyncio.Task[None] | None = None
        self._problem: str | None = None

    @property
    def problem(self) -> str | None:
        return self._problem or self._follower.problem

    async def offer(self, served: Classifier, inputs: Inputs, answers: Answers) -> None:
        if served.title == self._follower.title:  # The shadow has been promoted.
            return
        if len(self._waiting) + len(inputs) > MOST_ROWS or self._waiting_bytes > MOST_BODY_BYTES:
            self._metrics.count_shadow("dropped", len(inputs))
            return
        for content, id, answer in zip(
            inputs, answers[PREDICTION_ID], answers[served.target.answer_column], strict=True
        ):
            self._waiting.append(_Waiting(served, id, content, answer_text(answer)))
        self._waiting_bytes += len(inputs.content)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    async def _work(self) -> None:
        seconds = 0.0
        while self._waiting:
            await asyncio.sleep(max(_PAUSE_SECONDS, _REST * seconds))
            while self._is_busy():
                await asyncio.sleep(_PAUSE_SECONDS)
            served, rows, began = self._waiting[0].served, list[_Waiting](), time.perf_counter()
            while self._waiting and self._waiting[0].served is served and len(rows) < _ROWS_AT_ONCE:
                rows.append(self._waiting.popleft())
            self._waiting_bytes -= sum(len(row.content) for row in rows)
            try:
                await asyncio.to_thread(self._answer, served, rows)
                self._problem = None
            except Exception as error:  # No fault of the shadow may reach a real request.
                if not self._problem:
                    log.warning("The shadow does not answer. %s", describe(error))
                self._problem = f"The shadow does not answer: {type(error).__name__}."
                self._metrics.count_shadow("dropped", len(rows))
            seconds = time.perf_counter() - began

    def _answer(self, served: Classifier, rows: list[_Waiting]) -> None:
        model = self._follower.current.model
        require_same_inputs(model, served)
        inputs = served.kind.narrowed(Inputs.join([row.content for row in rows]), model.kind.slots)
        with plain_code():  # The compiler would hold up the real requests.
            answers = model.answers(inputs)
        guesses = map(answer_text, answers[model.target.answer_column])
        records = [
            ShadowAnswer(row.prediction_id, guess, probability, model.title, row.served_guess, served.title)
            for row, guess, probability in zip(rows, guesses, answers["probability"], strict=True)
        ]
        self._appender.append(f"{datetime.now(UTC):%F}", records, SHADOW)
        agreed = sum(each.agrees for each in records)
        self._metrics.count_shadow("agreed", agreed)
        self._metrics.count_shadow("disagreed", len(records) - agreed)
