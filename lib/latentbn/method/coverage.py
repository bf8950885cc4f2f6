"""Test coverage (Berthier et al. 2021), which section 6 proposes to weight; and test selection.

BFCov = mean over nodes of the share of intervals with P(interval) >= eps
BFdCov = mean over nodes with parents of the share of cells with
         P(interval | parents) >= eps  or  P(interval) < eps
BFxCov = BFCov * BFdCov
"""

import heapq
from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import InputError, require_choice
from latentbn.method.network import LayeredNetwork, refitted

EPS = 1e-8


def covered_intervals(
    network: LayeredNetwork, codes: np.ndarray, eps: float = EPS
) -> list[np.ndarray]:
    """Per node, whether each interval has a frequency of at least `eps`."""
    columns = zip(np.transpose(codes), network.sizes, strict=True)
    return [np.bincount(column, minlength=size) / len(codes) >= eps for column, size in columns]


def coverage(
    network: LayeredNetwork, codes: np.ndarray, weights: Any = None, eps: float = EPS
) -> pd.Series:
    """BFCov, BFdCov and BFxCov. `weights`, one per feature, make the means weighted."""
    tables = refitted(network, codes).tables_
    weights = np.ones(len(tables)) if weights is None else np.asarray(weights, dtype=float)
    if weights.shape != (len(tables),) or not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
        raise InputError(f"Expected {len(tables)} weights, one per feature: 0 or more, not all 0.")
    covered = covered_intervals(network, codes, eps)
    cell_shares = []
    for table, reached in zip(tables, covered, strict=True):
        # Unseen parent combinations have no row here, so they count as zeros, not as uniform.
        frequent = table.counts / table.counts.sum(axis=1, keepdims=True) >= eps
        cell_shares.append(np.where(reached, frequent.sum(axis=0) / table.n_combinations, 1).mean())
    child_weights = weights * [bool(table.parents) for table in tables]
    bfcov = np.average([reached.mean() for reached in covered], weights=weights)
    bfdcov = np.average(cell_shares, weights=child_weights) if child_weights.any() else 1.0
    return pd.Series({"bfcov": bfcov, "bfdcov": bfdcov, "bfxcov": bfcov * bfdcov})


def reached_cells(network: LayeredNetwork, codes: np.ndarray) -> float:
    """The share of cells that hold an input, averaged over the tables with parents, if any."""
    tables = refitted(network, codes).tables_
    tables = [table for table in tables if table.parents] or tables
    return float(np.mean([np.mean(t.counts > 0) * len(t.seen) / t.n_combinations for t in tables]))


def _greedy_cover(items: np.ndarray, worth: np.ndarray, taken: list[int]) -> list[int]:
    """Extend `taken` by rows of `items`, the most valuable first, until every item is held."""
    worth = worth.copy()
    worth[items[taken]] = 0
    # Gains only fall, so a row's old gain bounds its new one and most are never looked at again.
    queue = [(-gain, row) for row, gain in enumerate(worth[items].sum(axis=1).tolist()) if gain]
    heapq.heapify(queue)
    while queue:
        promised, row = heapq.heappop(queue)
        gain = float(worth[items[row]].sum())
        if gain >= -promised * (1 - 1e-9):
            taken.append(row)
            worth[items[row]] = 0
        elif gain:
            heapq.heappush(queue, (-gain, row))
    return taken


def select_tests(network: LayeredNetwork, codes: np.ndarray, keep: str = "bfxcov") -> np.ndarray:
    """Row numbers of a few of the `codes` with the coverage of all, most useful first."""
    require_choice("coverage to keep", keep, ("bfcov", "bfxcov"))
    tables, taken = list(enumerate(network.tables_)), list[int]()
    intervals = [([node], 1 / table.counts.shape[1]) for node, table in tables]
    cells = [
        ([*table.parents, node], 1 / (table.n_combinations * table.counts.shape[1]))
        for node, table in tables
        if table.parents
    ]
    for kinds in [intervals, cells] if keep == "bfxcov" and cells else [intervals]:
        items, worth = [], list[float]()
        for columns, value in kinds:
            distinct, numbers = np.unique(codes[:, columns], axis=0, return_inverse=True)
            items.append(len(worth) + numbers.ravel())
            worth += [value] * len(distinct)
        taken = _greedy_cover(np.transpose(items), np.array(worth), taken)
    return np.array(taken)
