"""The checks that find an export suspect. Each returns its findings by the check's name.

They share one rule: a change counts if it is both large and beyond chance. Each check says what is large,
and `chance.py` tells what is beyond chance.
"""

FEWEST_TELLING_ROWS = 10
MOST_ODDS_RATIO = 3  # by which a label's share may move while the inputs stay as they were
FOLLOWED_SHARE = 0.25  # of such a move. If the champion's answers go that far too, it is a season.
CALLER_CHECKS = frozenset({"needs_columns", "routing_collapsed", "refit_dropped", "answers_changed"})
HARM_CHECKS = frozenset({"recall_collapsed", "slice_worse", "reference_worse"})
# Each of these explains why the champion does worse on the new rows, or says that it does.
NEW_ROW_CHECKS = frozenset(
    {"inputs_changed", "label_leak", "rows_repeated", "column_misfit", "column_changed"}
    | {"labels_changed", "unreal_labels", "champion_dropped", "champion_flattered", "new_rows_disagree"}
    | {"feedback_disagrees"}
)
ROLLED_BACK = "rolled_back"
