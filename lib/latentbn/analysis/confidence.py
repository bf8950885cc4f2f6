"""Confidence intervals for means."""

import numpy as np
from scipy import stats


def mean_interval(values: np.ndarray) -> dict[str, float]:
    """The mean of independent values, with Student's 95% interval as `low` and `high`."""
    mean = float(np.mean(values))
    half = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(np.asarray(values, dtype=float)))
    return {"mean": mean, "low": mean - half, "high": mean + half}
