"""Where in an input a feature comes from: integrated gradients (Sundararajan, Taly and Yan, 2017).

    a_i = (x_i - b_i) * integral from 0 to 1 of df/dx_i (b + t (x - b)) dt
    sum over i of a_i = f(x) - f(b)

for a baseline input b. The second line tells how exact the integral is, so steps are added until
it holds.
"""

from collections.abc import Callable

import numpy as np

# Each round has three times the midpoints of the one before, which are among its own.
STEPS = (12, 36, 108, 324, 972)


def integrated_gradients(
    gradient: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    baseline: np.ndarray,
    differences: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The attributions of a batch, and how far each one's sum is from its f(x) - f(b)."""
    path = x - baseline
    totals, attributions = np.zeros_like(path), np.zeros_like(path)
    gaps, rows = np.zeros(len(x)), np.arange(len(x))
    for steps in STEPS:
        for step in range(steps):
            if steps == STEPS[0] or step % 3 != 1:
                totals[rows] += gradient(baseline + (step + 0.5) / steps * path[rows])
        attributions[rows] = path[rows] * totals[rows] / steps
        sums = attributions[rows].reshape(len(rows), -1).sum(axis=1, dtype=float)
        gaps[rows] = np.abs(sums - differences[rows])
        rows = rows[gaps[rows] > tolerance]
        if not len(rows):
            break
    return attributions, gaps
