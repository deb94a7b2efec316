"""`chunkwise evaluate` on a server's log: the answers that were really given, and those of any shadow."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct, structs

from chunkwise.pipeline.core.errors import InputError, cut_short, listed
from chunkwise.pipeline.core.intervals import Interval, share_interval
from chunkwise.pipeline.data.formats.writing import write_batches
from chunkwise.pipeline.data.traffic.counts import answer_counts
from chunkwise.pipeline.data.traffic.feedback import ShadowAnswer, is_right, name_of, unmatched_warnings
from chunkwise.pipeline.data.traffic.log_folder import SHADOW, LogFolder
from chunkwise.pipeline.kinds.batches import RowCells, cell_text, in_batches
from chunkwise.pipeline.kinds.column_roles import LOG_NAMES, PREDICTION_ID
from chunkwise.pipeline.monitor.live import LiveScores, LoggedAnswers, version_of
from chunkwise.pipeline.monitor.live_fall import fall_among
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import JOINER

_EXAMPLES, _EXAMPLE_CHARACTERS = 20, 200


class Disagreement(Struct, frozen=True):
    prediction_id: str
    served: str
    shadow: str
    label: str | None
    input: str


class ShadowScores(Struct, frozen=True):
    model: str
    rows: int
    disagreements: int
    share: float
    interval: Interval  # of that share
    # These count the disagreements that have a label.
    served_right: int
    shadow_right: int
    neither_right: int
    examples: list[Disagreement]  # Those with a label come first.


class LogResult(Struct, frozen=True):
    """What `chunkwise evaluate --json` prints for a log."""

    rows: int  # that have a label
    accuracy: float | None
    intervals: dict[str, Interval]
    total: LiveScores
    versions: list[LiveScores]
    days: list[LiveScores]
    unmatched: int
    confusion: dict[str, dict[str, int]]
    fall: str | None
    shadows: list[ShadowScores]
    warnings: list[str]


def evaluate_log(
    model: Classifier, all_versions: bool, log: LogFolder, against: str | None, output: str | None
) -> LogResult:
    """`against` is the title of one shadow. `output` is a file for all the disagreements."""
    name, version = str(model.name), None if all_versions else version_of(model.title)
    logged = LoggedAnswers.read(log, name, version)
    if not (live := logged.live()).total.answered:
        titles = sorted({title for title, _, _ in answer_counts(log)})
        others = f"It has those of {listed(titles)}." if titles else "It is empty so far."
        raise InputError(
            f"{log.path} has no answers of {name if all_versions else model.title}. {others} To see a "
            "shadow, name the served model."
        )
    labels = {each.feedback.prediction_id: each.feedback.labels or [] for each in logged.labelled}
    rows, differing = Counter[str](), defaultdict[str, list[ShadowAnswer]](list)
    for answer in log.records(SHADOW, ShadowAnswer):
        is_wanted = name_of(answer.served_by) == name and version in (None, version_of(answer.served_by))
        if is_wanted and against in (None, answer.answered_by):
            rows[answer.answered_by] += 1
            differing[answer.answered_by] += [] if answer.agrees else [answer]
    if (against or output) and not rows:
        raise InputError(
            f"{log.path} has no answers of {against or 'a shadow'} beside these. Serve with --shadow."
        )
    if output:
        records = (_with_its_row(each, labels, log) for own in differing.values() for each in own)
        numbered = ((at, row, len(str(row))) for at, row in enumerate(records, 1))
        write_batches(in_batches(numbered, output), output)
    confusion = defaultdict[str, Counter[str]](Counter)
    for each in logged.labelled:
        confusion[JOINER.join(each.feedback.labels or [])][each.guess] += 1
    return LogResult(
        rows=live.total.labelled,
        accuracy=live.total.accuracy,
        intervals={"accuracy": live.total.interval} if live.total.interval else {},
        **structs.asdict(live),
        confusion={label: dict(said) for label, said in sorted(confusion.items())},
        fall=fall_among(logged.labelled),
        shadows=[_scores(title, rows[title], differing[title], labels, log) for title in sorted(rows)],
        warnings=unmatched_warnings(live.unmatched) + log.warnings(),
    )


def _scores(
    title: str, rows: int, differing: list[ShadowAnswer], labels: Mapping[str, list[str]], log: LogFolder
) -> ShadowScores:
    judged = [(each, labels[each.prediction_id]) for each in differing if each.prediction_id in labels]
    served_right = sum(is_right(each.served_guess, own) for each, own in judged)
    shadow_right = sum(is_right(each.guess, own) for each, own in judged)
    examples = []
    for each in sorted(differing, key=lambda each: each.prediction_id not in labels)[:_EXAMPLES]:
        text = " ".join(" ".join(map(cell_text, _input_of(each, log).values())).split())
        cells = (each.served_guess, each.guess, _label_of(each, labels), cut_short(text, _EXAMPLE_CHARACTERS))
        examples.append(Disagreement(each.prediction_id, *cells))
    share, neither = len(differing) / rows, len(judged) - served_right - shadow_right
    interval = share_interval(share, rows)
    return ShadowScores(
        title, rows, len(differing), share, interval, served_right, shadow_right, neither, examples
    )


def _input_of(answer: ShadowAnswer, log: LogFolder) -> RowCells:
    row = log.row_of(answer.prediction_id) or {}
    return {name: cell for name, cell in row.items() if name not in LOG_NAMES}


def _label_of(answer: ShadowAnswer, labels: Mapping[str, list[str]]) -> str | None:
    return JOINER.join(labels[answer.prediction_id]) if answer.prediction_id in labels else None


def _with_its_row(answer: ShadowAnswer, labels: Mapping[str, list[str]], log: LogFolder) -> RowCells:
    """A person can fill in `label`, and give the file to `chunkwise feedback`."""
    own = {"served": answer.served_guess, "shadow": answer.guess, "shadow_model": answer.answered_by}
    to_fill_in = {"label": _label_of(answer, labels), PREDICTION_ID: answer.prediction_id}
    return _input_of(answer, log) | own | to_fill_in
