"""A learner that harms its own worker in a chosen round, and keeps a log that proves it."""

import contextlib
import dataclasses
import functools
import os
import signal
import sys
from pathlib import Path

import cloudpickle
import psutil

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import the tests


@dataclasses.dataclass(frozen=True)
class Faulty:
    learner: object
    folder: Path
    fault: str
    at: tuple  # epoch, chunk and minibatch

    @property
    def roles(self):
        return self.learner.roles

    def derive(self, state, rate_factor):
        return self.learner.derive(state, rate_factor) if hasattr(self.learner, "derive") else state

    def initial_state(self):
        return self.learner.initial_state()

    def logits(self, state, block):
        return self.learner.logits(state, block)

    def local_step(self, state, pieces, step):
        with (self.folder / "steps").open("a") as log:
            print(os.getpid(), file=log)
        if step.seed[1:] == self.at and (self.fault == "memory" or not self.victims()):
            self._strike()
        return self.learner.local_step(state, pieces, step)

    def victims(self):
        return self._numbers("victims")

    def steps(self):
        """The process that took each local step."""
        return self._numbers("steps")

    def _numbers(self, name):
        return (
            list(map(int, (self.folder / name).read_text().split())) if (self.folder / name).exists() else []
        )

    def _strike(self):
        others = set(self.steps()) - {os.getpid()} if self.fault == "kill all" else set()
        with (self.folder / "victims").open("a") as log:
            print(*others, os.getpid(), file=log)
        if self.fault == "memory":
            hoard = [bytearray(b"x") * 10_000_000]
            while psutil.Process().memory_info().rss < 1e9:
                hoard.append(bytearray(hoard[0]))
            signal.pause()
        for process in [*others, os.getpid()]:
            os.kill(process, signal.SIGSTOP if self.fault == "freeze" else signal.SIGKILL)


class SparseFaulty(Faulty):
    """With this one, the state can be sharded, and a small run trains in threads."""

    features = property(lambda self: self.learner.features)
    feature_arrays = property(lambda self: self.learner.feature_arrays)

    def initial_rows(self, features):
        return self.learner.initial_rows(features)


def with_fault(job, folder, fault, at):
    kind = SparseFaulty if hasattr(job.setup.learner, "initial_rows") else Faulty
    learner = kind(job.setup.learner, folder, fault, at)
    return dataclasses.replace(job, setup=dataclasses.replace(job.setup, learner=learner)), learner


class Killing:
    """An executor on which the worker dies that takes the third task of this name."""

    def __init__(self, executor, name, mark):
        self._executor, self._name, self._mark, self._count = executor, name, mark, 0

    def __getattr__(self, name):
        return getattr(self._executor, name)

    def step(self, name):
        return contextlib.nullcontext(self)

    def submit(self, name, function, *arguments, **options):
        self._count += name == self._name
        if name == self._name and self._count == 3:
            function = functools.partial(_dying_once, self._mark, function)
        return self._executor.submit(name, function, *arguments, **options)


def _dying_once(mark, function, *arguments):
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return function(*arguments)
