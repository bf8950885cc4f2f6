"""The perturbation of section 3: move one feature to a neighbouring interval.

random_shift(F_x, i, j) replaces interval k of feature (i, j) by k - 1 or k + 1, equally likely
"""

from typing import Any

import numpy as np

Seed = int | np.random.Generator | None


def shifted(codes: np.ndarray, column: int, n_intervals: int, steps: Any) -> np.ndarray:
    """Move by `steps` of 1 or -1; a step off either end goes to the single neighbour instead."""
    moved = np.array(codes, dtype=np.int64)
    if n_intervals > 1:
        target = moved[:, column] + steps
        moved[:, column] = np.where(
            (target < 0) | (target >= n_intervals), target - 2 * steps, target
        )
    return moved


def random_shift(
    codes: np.ndarray, column: int, n_intervals: int, random_state: Seed = None
) -> np.ndarray:
    """A copy of `codes` with each entry of `column` in a neighbouring interval, up or down.

    >>> random_shift([[0, 0], [0, 2]], column=1, n_intervals=3).tolist()
    [[0, 1], [0, 1]]
    """
    steps = np.random.default_rng(random_state).choice([-1, 1], len(codes))
    return shifted(codes, column, n_intervals, steps)
