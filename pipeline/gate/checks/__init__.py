"""The checks that find an export suspect. Each returns a message for what fails, keyed by the check's name.

They run every night, so chance must not trip them: a change has to be both large and beyond chance.
"""

FEWEST_TELLING_ROWS = 10
STANDARD_ERRORS = 3
MOST_ODDS_RATIO = 3  # by which a label's share may move while the inputs stay as they were
FOLLOWED_SHARE = 0.25  # of such a move. If the champion's answers go that far too, it is a season.
CALLER_CHECKS = frozenset({"needs_columns", "routing_collapsed", "refit_dropped", "answers_changed"})

Failed = dict[str, str]
