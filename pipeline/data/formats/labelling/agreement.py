"""How often the annotators of one task gave the same answer."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from chunkwise.pipeline.data.formats.context import Vote
from chunkwise.pipeline.kinds.batches import TEXT, Batch, in_batches


class Agreed(Struct, frozen=True):
    tasks: int
    share: float  # of the pairs of answers, those that agree


class Agreement(Struct, frozen=True):
    """Only tasks with several annotators count."""

    tasks: int
    disputed: int
    share: float
    kappa: float | None  # Fleiss's: 0 is chance, and 1 is full agreement. None if all gave one answer.
    labels: dict[str, Agreed]  # where one annotator chose the label, how often another did too
    annotators: dict[str, Agreed]


def shared_tasks(votes: Iterable[Vote]) -> list[list[Vote]]:
    """Group the votes by their task. Someone who answered a task twice counts with the last answer."""
    tasks: defaultdict[object, dict[str, Vote]] = defaultdict(dict)
    for vote in votes:
        tasks[vote.task][vote.annotator] = vote
    return [list(each.values()) for each in tasks.values() if len(each) > 1]


def agreement_of(tasks: list[list[Vote]]) -> Agreement:
    overall = []
    labels, annotators = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    answers = Counter[tuple[str, ...]]()
    for votes in tasks:
        pairs = list(itertools.permutations(votes, 2))
        overall.append(_mean(own.answer == other.answer for own, other in pairs))
        answers.update(vote.answer for vote in votes)
        for vote in votes:
            others = (other for own, other in pairs if own is vote)
            annotators[vote.annotator].append(_mean(vote.answer == other.answer for other in others))
        for label in {label for vote in votes for label in vote.answer}:
            labels[label].append(_mean(label in other.answer for own, other in pairs if label in own.answer))
    share, chance = _mean(overall), sum((count / answers.total()) ** 2 for count in answers.values())
    return Agreement(
        tasks=len(tasks),
        disputed=sum(map(_is_disputed, tasks)),
        share=share,
        kappa=(share - chance) / (1 - chance) if len(answers) > 1 else None,
        labels=_worst_first(labels),
        annotators=_worst_first(annotators),
    )


def disputed_rows(tasks: list[list[Vote]], source: str) -> list[Batch]:
    def cells(votes: list[Vote]) -> dict[str, str]:
        answers = [f"{vote.annotator}: {', '.join(vote.answer) or '(none)'}" for vote in votes]
        return {"place": votes[0].place, TEXT: votes[0].text, "answers": "; ".join(answers)}

    records = ((votes[0].place, cells(votes), len(votes[0].text)) for votes in filter(_is_disputed, tasks))
    return list(in_batches(records, source)) or [Batch(source, {"place": [], TEXT: [], "answers": []}, [])]


def _is_disputed(votes: list[Vote]) -> bool:
    return len({vote.answer for vote in votes}) > 1


def _mean(values: Iterable[float]) -> float:
    listed = list(values)
    return sum(listed) / len(listed)


def _worst_first(shares: dict[str, list[float]]) -> dict[str, Agreed]:
    found = {name: Agreed(len(each), _mean(each)) for name, each in sorted(shares.items())}
    return dict(sorted(found.items(), key=lambda each: each[1].share))
