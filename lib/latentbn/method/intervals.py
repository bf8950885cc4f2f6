"""Discretisation (section 3, Figure 3), by the strategies of section 5.2 and one of our own.

code = k  where  cut_(k-1) <= feature < cut_k
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.signal import find_peaks
from scipy.stats import gaussian_kde

STRATEGIES = ("uniform", "quantile", "density")
# Features are float32 and round differently from batch to batch. Cuts give way by this share of
# the range, so that a training value on a cut always falls on the same side of it.
SLACK = 1e-5
SPARSE_MASS = 0.1
DENSITY_POINTS, DENSITY_GRID = 4_000, 512


def _density_cuts(values: np.ndarray, count: int) -> np.ndarray:
    """Cut where the kernel density turns sparse or dense, then in valleys, then at medians."""
    points = np.quantile(values, np.linspace(0, 1, min(len(values), DENSITY_POINTS)))
    grid = np.linspace(points[0], points[-1], DENSITY_GRID)
    density = gaussian_kde(points)(grid)
    dense = density >= np.quantile(np.interp(points, grid, density), SPARSE_MASS)
    cuts = list(grid[1:][dense[1:] != dense[:-1]])
    while len(cuts) >= count:  # Merge the two neighbours that hold least.
        masses = np.bincount(np.searchsorted(cuts, points, "right"), minlength=len(cuts) + 1)
        del cuts[np.argmin(masses[:-1] + masses[1:])]
    valleys, shape = find_peaks(-density, prominence=0.05 * density.max())
    deepest_first = [v for v in valleys[np.argsort(-shape["prominences"])] if dense[v]]
    cuts = sorted([*cuts, *grid[deepest_first[: count - 1 - len(cuts)]]])
    for _ in range(count - 1 - len(cuts)):
        codes = np.searchsorted(cuts, points, "right")
        cuts = sorted([*cuts, np.median(points[codes == np.bincount(codes).argmax()])])
    return np.array(cuts)


def fit_cuts(values: np.ndarray, n_intervals: int, strategy: str, extended: bool) -> np.ndarray:
    """The rising cut points of at most `n_intervals` intervals; ties can leave fewer.

    With `extended`, two of the intervals lie outside the range of `values`.
    """
    values = np.asarray(values, dtype=np.float64)
    low, high = values.min(), values.max()
    if low == high:
        return np.empty(0)
    count = n_intervals - 2 * extended
    shares = np.arange(1, count) / count
    if strategy == "uniform":
        cuts = low + shares * (high - low)
    elif strategy == "quantile":
        cuts = np.quantile(values, shares)
    else:
        cuts = _density_cuts(values, count)
    slack = SLACK * (high - low)
    cuts = cuts[np.diff(cuts, prepend=low) > slack] - slack
    return np.concatenate([[low - slack], cuts, [high + slack]]) if extended else cuts


def encode(features: np.ndarray, cuts: Sequence[np.ndarray]) -> np.ndarray:
    """The (inputs, features) interval numbers."""
    columns = zip(cuts, features.T, strict=True)
    return np.stack([np.searchsorted(edges, values, "right") for edges, values in columns], axis=1)


def interval_names(cuts: np.ndarray) -> list[str]:
    """Each interval in the usual notation, with enough digits to tell them apart."""
    for digits in range(3, 18):
        edges = [f"{cut:.{digits}g}" for cut in cuts]
        if len(set(edges)) == len(edges):
            break
    names = [f"[{low}, {high})" for low, high in pairwise(["-inf", *edges, "inf"])]
    return ["(" + names[0][1:], *names[1:]]
