"""Small synthetic tables and click logs."""

from pathlib import Path

import numpy as np
import pandas as pd

CRITEO_NAMES = [*(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


def clicks(count, seed=0):
    """Rows of a label and 39 cells. Only I1, C1 and C2 tell. A longer log starts with a shorter one."""
    rows = []
    for draws in np.random.default_rng(seed).random((count, 80)):
        numbers, ranks = (np.exp(5 * draws[:13]) - 3).astype(int), (200 ** draws[13:39]).astype(int)
        logit = -3.5 + 1.5 * (numbers[0] > 10) + 1.5 * (ranks[0] == 1) + (ranks[1] % 2)
        cells = [*map(str, numbers), *(f"{rank * 2654435761 % 2**32:08x}" for rank in ranks)]
        cells = ["" if draw < 0.1 else cell for cell, draw in zip(cells, draws[39:78], strict=True)]
        rows.append([str(int(draws[78] < 1 / (1 + np.exp(-logit)))), *cells])
    return rows


def write_log(path, rows, separator="\t", ending="\n"):
    path.write_bytes("".join(separator.join(row) + ending for row in rows).encode())
    return path


MEMBER_COLUMNS = ("visits", "autopay", "branch", "cover", "outcome")
MEMBER_FIELDS = {"numeric_columns": "visits", "categorical_columns": "autopay,branch,cover"}


def members(count, seed=0):
    """Rows whose categories tell, and which JSON, spreadsheets and pandas each spell in their own way."""
    rows = []
    for visits, autopay, branch, cover, luck in np.random.default_rng(seed).random((count, 5)):
        branch, cover = int(4 * branch) + 1, ("None", "Basic", "Full")[int(3 * cover)]
        logit = visits + 4 * (autopay < 0.5) + 3 * (branch % 2) - 4 * (cover == "None") - 2.7
        outcome = "stays" if luck < 1 / (1 + np.exp(-2 * logit)) else "leaves"
        rows.append((str(int(4000 * visits)), str(autopay < 0.5), f"0{branch}", cover, outcome))
    return rows


def customers(count, seed=0):
    """A raw export. Who leaves depends on the weekday, and on the plan and the fee together."""
    draws = np.random.default_rng(seed).random((count, 6))
    joined = pd.Timestamp(2025 + seed, 1, 1) + pd.to_timedelta((360 * draws[:, 0]).astype(int), "D")
    plans, fees = (
        np.array(["basic", "plus", "team"])[(3 * draws[:, 1]).astype(int)],
        (90 * draws[:, 2]).round(2),
    )
    logits = 6 * (joined.day_of_week > 4) + 6 * ((plans == "plus") != (fees > 45)) - 3
    return pd.DataFrame(
        {
            "CustomerID": [f"{seed}-{number:05}" for number in range(count)],
            "Joined": joined.strftime("%Y-%m-%d"),
            "Plan": plans,
            "Fee": fees,
            "Postcode": [f"{int(12 * each):02}130" for each in draws[:, 3]],
            "Calls": np.where(draws[:, 4] < 0.05, " ", (20 * draws[:, 4]).astype(int).astype(str)),
            "Country": "FR",
            "Churn": np.where(draws[:, 5] < 1 / (1 + np.exp(-logits)), "yes", "no"),
        }
    )


def saved(frame, name="customers.csv", **options):
    frame.to_csv(path := Path(name).absolute(), index=False, **options)
    return path
