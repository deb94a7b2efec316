"""Writing tasks for Label Studio, with a model's guesses as their predictions."""

import html
from collections.abc import Sequence

from chunkwise.pipeline.data.formats.json_rows import json_text
from chunkwise.pipeline.kinds.batches import TEXT, Batch
from chunkwise.pipeline.store import files
from chunkwise.pipeline.targets.several_labels import LabelLists
from chunkwise.pipeline.targets.target import Target

# A flat export mixes the choices with the row's own cells, so the control has a name that rows do not.
CONTROL = "chosen_label"
OWN_TEXT = "chunkwise_own_text"  # keeps the row's cell `text`, where more than that is shown


def write_tasks(
    url: str,
    rows: Batch,
    texts: Sequence[str],
    guesses: Sequence[list[str]],
    scores: Sequence[float],
    labels: Sequence[str],
    model_name: str,
) -> None:
    """Write a JSON file for a project that has the `labelling_config` of these labels."""
    replaces_text = TEXT in rows.columns and rows.strings(TEXT) != list(texts)
    columns = rows.columns | ({OWN_TEXT: rows.strings(TEXT)} if replaces_text else {})
    offered, tasks = set(labels), []
    for row, (text, guess, score) in enumerate(zip(texts, guesses, scores, strict=True)):
        # Label Studio refuses a prediction that its configuration does not allow.
        choices = [label for label in guess if label in offered]
        result = {"from_name": CONTROL, "to_name": TEXT, "type": "choices", "value": {"choices": choices}}
        prediction = {"model_version": model_name, "score": float(score), "result": [result] * bool(choices)}
        data = {name: cells[row] for name, cells in columns.items()} | {TEXT: text}
        tasks.append(json_text({"data": data, "predictions": [prediction]}))
    with files.writing(url) as file:
        file.write(("[\n" + ",\n".join(tasks) + "\n]\n").encode())


def labelling_config(labels: Sequence[str], target: Target) -> str:
    """Return the XML to paste into the project's labelling interface."""
    kind = "multiple" if isinstance(target, LabelLists) else "single"
    choices = "".join(f'    <Choice value="{html.escape(label)}"/>\n' for label in labels)
    return (
        f'<View>\n  <Text name="{TEXT}" value="${TEXT}"/>\n'
        f'  <Choices name="{CONTROL}" toName="{TEXT}" choice="{kind}">\n{choices}  </Choices>\n</View>\n'
    )
