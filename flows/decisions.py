"""What a person can do to a model, from the command line or the front page. Each takes the promotion lock."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.registry import HELD, PROMOTE, PROMOTED, ROLLBACK, Version, champions
from chunkwise.pipeline.registry.connection import own_server
from chunkwise.pipeline.registry.history import Hold, waiting_hold
from chunkwise.pipeline.registry.versions import Registry


class Done(NamedTuple):
    message: str
    version: int | None  # that it was about
    previous: int | None = None  # the champion before
    is_held: bool = False


@contextmanager
def locked(registry: Registry, name: str) -> Iterator[None]:
    registry.require_versions(name)
    with ExitStack() as locks:
        if own_server():
            from chunkwise.flows.stack.prefect_api import lock_against_runs  # Prefect is slow to import.

            locks.enter_context(lock_against_runs(name))
        locks.enter_context(champions.promotion_lock(name))
        yield


def accept(registry: Registry, name: str, who: str, seen: str | None = None) -> Done:
    """`seen` is the mark of the hold that the person has looked at."""
    from chunkwise.pipeline.run import decisions  # The gate is slow to import.

    with locked(registry, name):
        hold, before = _hold_of(registry, name, seen), registry.aliased(name)
        verdict = decisions.accept(registry, name, hold, who)
    subject = f"The change is accepted. {name}/{hold.version}"
    if not verdict:
        message = f"{subject} was compared with another champion than today's, so the next run decides."
    elif verdict.outcome == PROMOTED:
        message = f"{subject} is the champion. {verdict.reason}"
    elif verdict.outcome == HELD:
        message = f"{subject} is still held. {verdict.reason}"
    else:
        message = f"{subject} does not replace the champion. {verdict.reason}"
    return Done(message, hold.version, _number(before), bool(verdict and verdict.outcome == HELD))


def dismiss(registry: Registry, name: str, who: str, seen: str | None = None) -> Done:
    from chunkwise.pipeline.run import decisions

    with locked(registry, name):
        hold, champion = _hold_of(registry, name, seen), registry.aliased(name)
        decisions.dismiss(registry, name, hold, who)
    message = f"The hold of {name} is dismissed. The champion stays, and the same data raises no alarm again."
    return Done(message, hold.version, _number(champion))


def promote(registry: Registry, model: str, who: str) -> Done:
    version = registry.find(model)
    with locked(registry, version.name):
        return _make_champion(registry, version, PROMOTE, who)


def roll_back(registry: Registry, name: str, who: str, seen: str | None = None) -> Done:
    """`seen` is the number of the champion that the person saw. A second click must not go further."""
    with locked(registry, name):
        if seen not in (None, str(_number(registry.aliased(name)))):
            raise InputError(f"The champion of {name} has changed meanwhile, so nothing was rolled back.")
        return _make_champion(registry, champions.previous_champion(registry, name), ROLLBACK, who)


DECISIONS: dict[str, Callable[..., Done]] = {
    "accept": accept,
    "dismiss": dismiss,
    "promote": promote,
    "rollback": roll_back,
}


def _make_champion(registry: Registry, version: Version, by: str, who: str) -> Done:
    before = registry.aliased(version.name)
    champions.make_champion(registry, version, by, who)
    in_place = f", in place of {before}" if before and before.number != version.number else ""
    return Done(f"{version} is the champion{in_place}.", version.number, _number(before))


def _hold_of(registry: Registry, name: str, seen: str | None) -> Hold:
    if not (hold := waiting_hold(registry, name)):
        raise InputError(
            f"No hold of {name} waits for a decision. `chunkwise status {name}` shows how it stands."
        )
    if seen not in (None, hold.mark):
        raise InputError(
            f"Another run of {name} was held meanwhile, so nothing was decided. Look at that one first."
        )
    return hold


def _number(version: Version | None) -> int | None:
    return version.number if version else None
