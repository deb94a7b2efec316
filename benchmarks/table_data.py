"""Synthetic tables with a text column. They differ in where the signal is."""

from typing import NamedTuple

import numpy as np
import pandas as pd

WORDS = 5000
NUMBERS = [f"number{at}" for at in range(6)]
CATEGORIES = {"channel": 4, "plan": 10, "region": 40, "product": 300}  # and how many values each has


class Design(NamedTuple):
    """`text`, `numbers` and `categories` give how far each part moves a label's logit."""

    rows: int
    labels: int
    words_a_row: int
    text: float
    numbers: float
    categories: float
    is_curved: bool = False  # whether the numbers act through their squares too


DESIGNS = {
    "All alike": Design(6000, 2, 20, 0.8, 0.8, 0.8),
    "All alike, five labels": Design(6000, 5, 12, 1.2, 1.2, 1.2),
    "Mostly text": Design(6000, 3, 30, 3.0, 0.3, 0.3),
    "Mostly numbers": Design(3000, 2, 40, 0.3, 1.3, 0.3),
    "Mostly numbers, curved": Design(6000, 2, 20, 0.4, 1.3, 0.3, is_curved=True),
    "Mostly categories": Design(6000, 3, 15, 0.4, 0.3, 1.8),
    "A text of noise": Design(2000, 2, 25, 0.0, 1.0, 1.0),
    "All alike, 30,000 rows": Design(30_000, 2, 15, 0.8, 0.8, 0.8),
}


def table_of(design: Design, rows: int, seed: int) -> pd.DataFrame:
    """Draw the labels from a logistic model. Words and categories follow Zipf's law."""
    random = np.random.default_rng(seed)

    def ranks(values: int, *shape: int) -> np.ndarray:
        return ((values + 1) ** random.random(shape)).astype(int) - 1

    def effects(values: int) -> np.ndarray:
        return random.normal(size=(values, design.labels))

    words, numbers = ranks(WORDS, rows, design.words_a_row), random.normal(size=(rows, len(NUMBERS)))
    categories = {name: ranks(values, rows) for name, values in CATEGORIES.items()}
    is_telling = (random.random(WORDS) < 0.15) & (np.arange(WORDS) >= 10)
    parts = (
        (design.text, (effects(WORDS) * is_telling[:, None])[words].sum(axis=1)),
        (design.numbers, (numbers + design.is_curved * numbers**2) @ effects(len(NUMBERS))),
        (design.categories, sum(effects(CATEGORIES[name])[own] for name, own in categories.items())),
    )
    logits = sum(size * (part - part.mean(axis=0)) / part.std(axis=0) for size, part in parts)
    numbers[:, :2] = np.exp(numbers[:, :2] / 2)  # These are skewed, as amounts are.
    return pd.DataFrame(
        {
            "text": [" ".join(f"w{word}" for word in row) for row in words],
            **dict(zip(NUMBERS, (50 + 10 * numbers.T).round(2), strict=True)),
            **{name: [f"{name}{rank}" for rank in own] for name, own in categories.items()},
            "label": [f"label{at}" for at in (logits + random.gumbel(size=logits.shape)).argmax(axis=1)],
        }
    )
