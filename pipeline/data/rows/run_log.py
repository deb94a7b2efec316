"""What the log of a run says of its rows."""

import logging

from chunkwise.pipeline.core.errors import cut_short, listed
from chunkwise.pipeline.data.rows.stored import Rows

log = logging.getLogger(__name__)

_FILES_LOGGED, _LOGGED_CHARACTERS = 2, 1000


def log_rows(rows: Rows) -> None:
    for file, form in list(rows.files.items())[:_FILES_LOGGED]:
        log.info("Read %s: %s.", file, form)
    if len(rows.files) > _FILES_LOGGED:
        log.info("More files were read too. `chunkwise check` lists them.")
    labels = f"{len(rows.labels)} labels in {rows.columns.label[:200]!r}"
    log.info("Rows: %s, each with %s. %s.", rows.counts, rows.target.gives, labels)
    if rows.feedback.total:
        log.info("Of those, these come from feedback: %s.", rows.feedback)
    if rows.pile_rows:
        log.info("Besides, %s texts without a label can be learned from.", f"{rows.pile_rows:,}")
    for role, names in rows.columns.by_role().items():
        if role != "label":
            log.info("%s: %r.", role.capitalize(), cut_short(names, _LOGGED_CHARACTERS))
    reasons = rows.column_notes.left_out
    for reason in dict.fromkeys(reasons.values()):
        names = ",".join(name for name in reasons if reasons[name] == reason)
        log.info("Left out %r: %s.", cut_short(names, _LOGGED_CHARACTERS), reason)
    if rows.columns.blanks:
        log.info("Among numbers and dates, these count as empty: %s.", listed(rows.columns.blanks))
    for warning in rows.warnings:
        log.warning("%s", warning)
