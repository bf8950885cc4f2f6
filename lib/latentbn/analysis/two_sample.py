"""Tests of whether two samples are drawn alike, which hold at any size.

    T = |sum of the batch's rows - its share of the sum of all rows|^2

If both samples are drawn alike, the split that was observed is as likely as any other split of the
pooled rows, so the share of splits with as large a T is a p-value. Several nodes are joined by each
split's best node (Westfall and Young, 1993).
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
from scipy import sparse, special, stats

N_SPLITS = 2_000
ROUNDING = 1e-4  # Statistics that differ by less than this share are tied.
DENSE_SHARE = 0.05


def count_splits(size: int, total: int) -> float:
    """The number of ways to take `size` rows from `total`."""
    return float(special.comb(total, size))


@lru_cache(maxsize=1)
def _splits(size: int, total: int, n_splits: int) -> sparse.csr_array | np.ndarray:
    """A row of zeros and ones per split: all of them if they are few. The observed one is first."""
    if size == 1 or count_splits(size, total) <= n_splits:
        members = np.array(list(combinations(range(total), size)))
    else:
        rng = np.random.default_rng(0)
        drawn = (rng.choice(total, size, replace=False, shuffle=False) for _ in range(n_splits - 1))
        members = np.array([np.arange(size), *drawn])
    starts = np.arange(0, members.size + 1, size)
    entries = np.ones(members.size, np.float32), members.ravel(), starts
    matrix = sparse.csr_array(entries, (len(members), total))
    return matrix.toarray() if size > DENSE_SHARE * total else matrix


def split_moments(centred: np.ndarray, size: int) -> tuple[float, float]:
    """The exact mean and variance of T over all splits of at least four rows."""
    rows, total = centred.astype(float), len(centred)
    lengths = np.square(rows).sum(axis=1)
    trace, own = lengths.sum(), np.square(lengths).sum()
    cross = np.square(rows.T @ rows).sum() - own
    # The chance that 1, 2, 3 or 4 given rows all fall in the batch.
    one, two, three, four = (math.perm(size, k) / math.perm(total, k) for k in range(1, 5))
    mean = (one - two) * trace
    square = (
        one * own
        + two * (trace**2 - 5 * own + 2 * cross)
        + three * (8 * own - 4 * cross - 2 * trace**2)
        + four * (trace**2 + 2 * cross - 4 * own)
    )
    return mean, max(square - mean**2, 0)


def _tail_bound(centred: np.ndarray, size: int, observed: float) -> float:
    """Cantelli's bound on the share of all splits that reach the observed T."""
    mean, variance = split_moments(centred, size)
    return variance / (variance + (observed - mean) ** 2) if observed > mean else 1.0


def split_p_values(
    nodes: Sequence[np.ndarray], size: int, n_splits: int = N_SPLITS, bound_tail: bool = True
) -> np.ndarray:
    """Each node's p-value, corrected for their number, so that the least is the overall one.

    A node is an (inputs, columns) array whose first `size` rows are the batch. Where no drawn split
    reaches the observed one, `bound_tail` lets a proven bound take the p-value below 1 / n_splits.
    """
    total = len(nodes[0])
    if size > total - size:  # T is the same for either side.
        nodes, size = [rows[::-1] for rows in nodes], total - size
    splits = _splits(size, total, n_splits)
    centred = [np.asarray(rows - rows.mean(axis=0), np.float32) for rows in nodes]
    values = np.array([np.square(splits @ rows).sum(axis=1) for rows in centred], float)
    # More is more extreme: fewer splits reach it, or as few and it stands further out.
    reaching = [len(t) - np.searchsorted(np.sort(t), t * (1 - ROUNDING)) for t in values]
    spread = values.std(axis=1, keepdims=True) + 1e-30
    standing = (values - values.mean(axis=1, keepdims=True)) / spread
    extremity = standing / (4 * math.sqrt(values.shape[1])) - np.array(reaching)
    p_values = np.mean(extremity.max(axis=0) >= extremity[:, :1] - ROUNDING / 100, axis=1)
    if bound_tail and size > 1 and count_splits(size, total) > n_splits:
        for node in np.flatnonzero(p_values == 1 / n_splits):
            bound = len(nodes) * _tail_bound(centred[node], size, values[node, 0])
            p_values[node] = min(p_values[node], bound)
    return np.maximum(p_values, 1 / count_splits(size, total))


def effect_size(rows: np.ndarray, size: int) -> float:
    """How far the mean of the first `size` rows is from the others', in the others' deviations.

    The distance that chance alone gives on average is taken off, so it does not grow with width.
    """
    batch, others = rows[:size], rows[size:]
    variance = others.var(axis=0, dtype=float).sum() or rows.var(axis=0, dtype=float).sum()
    gap = np.square(batch.mean(axis=0, dtype=float) - others.mean(axis=0, dtype=float)).sum()
    excess = gap - variance * (1 / size + 1 / len(others))
    return math.sqrt(excess * rows.shape[1] / variance) if excess > 0 and variance else 0.0


def share_p_values(
    before: np.ndarray, n_before: int, after: np.ndarray, n_after: int
) -> np.ndarray:
    """Fisher's exact test of each pair of counts: twice its smaller tail, times their number."""
    law = n_before + n_after, before + after, n_after
    tail = np.minimum(stats.hypergeom.cdf(after, *law), stats.hypergeom.sf(after - 1, *law))
    return np.minimum(2 * tail * len(tail), 1)
