"""Answers the requests that wait for one model together, because a batch costs less than its rows alone."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from chunkwise.pipeline.core.fast_paths import plain_code
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.serving.questions import Answers
from chunkwise.pipeline.serving.refusals import overloaded
from chunkwise.pipeline.serving.settings import MOST_WAIT_SECONDS
from chunkwise.pipeline.targets.predictions import Predictions

SMALL_BYTES = 1 << 14  # Work on less stays on the event loop, where it spares the hand-over to a thread.
_QUICK_SECONDS = 0.001  # Likewise, a model may take this long for a row.
_BATCH_SECONDS = 0.1
_MEMORY = 0.9  # How much of the measured pace is kept after each batch.


class _Piece(NamedTuple):
    inputs: Inputs
    top: int | None
    answers: "asyncio.Future[Answers | None]"


class Batcher:
    """A large request is answered piece by piece, and takes turns with the others."""

    def __init__(self, model: Classifier) -> None:
        """This tries the model out, so it raises if the model cannot answer."""
        self.model = model
        self._open_requests = self._open_rows = 0
        self._queue = _Queue(model)
        # What a cascade's words can answer need not wait for the encoder's batch.
        self._first_queue = _Queue(model, is_first_stage=True) if model.description.cascade else None

    async def answers(
        self, inputs: Inputs, top: int | None, after_piece: Callable[[], Awaitable[None]]
    ) -> Answers:
        """Return the columns of `Classifier.answers`. `after_piece` raises to give up the rest."""
        if not len(inputs):
            return {}
        piece_rows = self._queue.batch_rows
        # With turns, no other request holds this one up for more than this one's own length.
        rows_ahead = min(self._open_rows, self._open_requests * max(len(inputs), piece_rows))
        if rows_ahead * self._queue.seconds_a_row > MOST_WAIT_SECONDS:
            raise overloaded()
        columns: Answers = {}
        left = len(inputs)
        self._open_requests, self._open_rows = self._open_requests + 1, self._open_rows + left
        try:
            for piece in [inputs] if left <= piece_rows else inputs.in_parts(piece_rows):
                for name, cells in (await self._answers_of(piece, top)).items():
                    columns.setdefault(name, []).extend(cells)
                left, self._open_rows = left - len(piece), self._open_rows - len(piece)
                await after_piece()
        finally:
            self._open_requests, self._open_rows = self._open_requests - 1, self._open_rows - left
        return columns

    async def _answers_of(self, inputs: Inputs, top: int | None) -> Answers:
        answers = None
        if self._first_queue and len(inputs) == 1:
            answers = await self._first_queue.submit(inputs, top)
        return answers or await self._queue.submit(inputs, top) or {}


class _Queue:
    """The pieces that wait for a model. At a first stage, a piece that has to go on gets the answer None."""

    def __init__(self, model: Classifier, is_first_stage: bool = False) -> None:
        self._model, self._is_first_stage = model, is_first_stage
        self._has_encoder = bool(model.description.encoders) and not is_first_stage
        self._waiting: deque[_Piece] = deque()
        self._worker: asyncio.Task[None] | None = None
        model.try_out()  # The first call builds tables, so it says nothing of the pace.
        self._rows, self._seconds = 1.0, self._predictions(model.kind.blank())[1]

    @property
    def seconds_a_row(self) -> float:
        return self._seconds / self._rows

    @property
    def batch_rows(self) -> int:
        return max(min(int(_BATCH_SECONDS / self.seconds_a_row), self._model.kind.rows_at_once), 1)

    def submit(self, inputs: Inputs, top: int | None) -> "asyncio.Future[Answers | None]":
        self._waiting.append(piece := _Piece(inputs, top, asyncio.get_running_loop().create_future()))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return piece.answers

    async def _work(self) -> None:
        """Nothing waits for a batch to fill. It is whatever came in while the last one was computed."""
        while self._waiting:
            pieces = [self._waiting.popleft()]
            room = self.batch_rows - len(pieces[0].inputs)
            while self._waiting and (room := room - len(self._waiting[0].inputs)) >= 0:
                pieces.append(self._waiting.popleft())
            await self._answer(pieces)

    async def _answer(self, pieces: list[_Piece]) -> None:
        inputs = Inputs.concatenate([piece.inputs for piece in pieces])
        size = len(inputs.content) + 64 * len(inputs)
        try:
            if size <= SMALL_BYTES and self.seconds_a_row < _QUICK_SECONDS and not self._has_encoder:
                predictions, seconds = self._predictions(inputs)
            else:
                predictions, seconds = await asyncio.to_thread(self._predictions, inputs)
        except Exception as error:
            if len(pieces) > 1:  # One request's fault must not become that of its neighbours.
                for piece in pieces:
                    await self._answer([piece])
            elif not pieces[0].answers.done():
                pieces[0].answers.set_exception(error)
            return
        self._rows, self._seconds = _MEMORY * self._rows + len(inputs), _MEMORY * self._seconds + seconds
        start, plain = 0, self._model.columns_of(predictions, None)
        for piece in pieces:
            rows = slice(start, start := start + len(piece.inputs))
            if piece.answers.done():  # Its client has left.
                continue
            if predictions.goes_on is not None and predictions.goes_on[rows].any():
                piece.answers.set_result(None)
            elif piece.top:
                piece.answers.set_result(self._model.columns_of(predictions.take(rows), piece.top))
            else:
                piece.answers.set_result({name: cells[rows] for name, cells in plain.items()})

    def _predictions(self, inputs: Inputs) -> tuple[Predictions, float]:
        began = time.perf_counter()
        predict = self._model.first_stage if self._is_first_stage else self._model.predictions
        with plain_code():  # No request may wait for the compiler.
            return predict(inputs), time.perf_counter() - began
