"""Small synthetic tables and click logs."""

import numpy as np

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
