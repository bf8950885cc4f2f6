"""Discretisation (section 3, Figure 3), by the strategies of section 5.2, and by the density
estimate that section 6 proposes.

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
SCOTT_SHARE = 0.6  # Scott's bandwidth suits a single hill, and smooths valleys away.
VALLEY_ERRORS = 3
LEAST_HILL = 0.01  # of the mass, so that a stray value makes no valley
DENSITY_POINTS, DENSITY_GRID = 4_000, 512


def _valleys(density: np.ndarray, effective_size: float) -> np.ndarray:
    """Where a kernel density dips by more than sampling noise would make it, deepest first."""
    # The estimate's square root has the same standard error everywhere.
    error = (8 * np.sqrt(np.pi) * effective_size) ** -0.5
    places, shape = find_peaks(-np.sqrt(density), prominence=VALLEY_ERRORS * error)
    places = places[np.argsort(-shape["prominences"])]
    below = np.cumsum(density)[places] / density.sum()
    return places[np.minimum(below, 1 - below) > LEAST_HILL]


def _density_cuts(values: np.ndarray, count: int) -> np.ndarray:
    """Cut in the density's valleys, then where it turns sparse or dense, then at medians."""
    points = np.quantile(values, np.linspace(0, 1, min(len(values), DENSITY_POINTS)))
    grid = np.linspace(points[0], points[-1], DENSITY_GRID)
    width = SCOTT_SHARE * len(values) ** -0.2
    density = gaussian_kde(points, width)(grid)
    valleys = _valleys(density, len(values) * width * points.std())
    level = np.quantile(np.interp(points, grid, density), SPARSE_MASS)
    # A deep gap is an interval of its own. A valley that only grazes the level is one cut.
    shallow, dense = valleys[density[valleys] > level / 2], density >= level
    stretches = np.cumsum(np.diff(dense, prepend=dense[0]))
    dense |= np.isin(stretches, stretches[shallow])
    edges = grid[1:][dense[1:] != dense[:-1]]
    kept = grid[shallow if len(shallow) + len(edges) < count else valleys[: count - 1]]
    cuts = sorted([*kept, *edges])
    while len(cuts) >= count:  # Merge the two neighbours that hold least.
        masses = np.bincount(np.searchsorted(cuts, points, "right"), minlength=len(cuts) + 1)
        del cuts[np.argmin(masses[:-1] + masses[1:] + len(points) * np.isin(cuts, kept))]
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
