"""How much of the abstraction a test set exercises (Berthier et al. 2021); test selection."""

import heapq
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from latentbn.analysis.perturbation import refitted
from latentbn.errors import InputError, require_choice
from latentbn.method.network import LayeredNetwork

if TYPE_CHECKING:
    from latentbn.analysis.abstraction import Abstraction

EPS = 1e-8


def _covered_intervals(network: LayeredNetwork, codes: np.ndarray, eps: float) -> list[np.ndarray]:
    columns = zip(np.transpose(codes), network.sizes, strict=True)
    return [np.bincount(column, minlength=size) / len(codes) >= eps for column, size in columns]


def code_coverage(
    network: LayeredNetwork, codes: np.ndarray, weights: Any = None, eps: float = EPS
) -> pd.Series:
    """`coverage` for inputs that are already interval codes."""
    tables = refitted(network, codes).tables_
    weights = np.ones(len(tables)) if weights is None else np.asarray(weights, dtype=float)
    if weights.shape != (len(tables),) or not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
        raise InputError(f"Expected {len(tables)} weights, one per feature: 0 or more, not all 0.")
    covered = _covered_intervals(network, codes, eps)
    cell_shares = []
    for table, reached in zip(tables, covered, strict=True):
        # Unseen parent combinations have no row here, so they count as zeros, not as uniform.
        frequent = table.counts / table.counts.sum(axis=1, keepdims=True) >= eps
        cell_shares.append(np.where(reached, frequent.sum(axis=0) / table.n_combinations, 1).mean())
    child_weights = weights * [bool(table.parents) for table in tables]
    bfcov = np.average([reached.mean() for reached in covered], weights=weights)
    bfdcov = np.average(cell_shares, weights=child_weights) if child_weights.any() else 1.0
    return pd.Series({"bfcov": bfcov, "bfdcov": bfdcov, "bfxcov": bfcov * bfdcov})


def coverage(bn: "Abstraction", x: Any, weights: Any = None, eps: float = EPS) -> pd.Series:
    """BFCov, BFdCov and their product BFxCov, from the frequencies in `x`.

    BFCov is the mean share of a node's intervals with a frequency of at least `eps`. BFdCov is
    the mean, over nodes with parents, of the share of table cells that are at least `eps` or
    whose interval is not covered. `weights`, one per feature, make both means weighted.
    """
    codes = bn.transform(x)
    if isinstance(weights, pd.Series) and isinstance(weights.index, pd.MultiIndex):
        weights = weights.reindex(bn.feature_index_)  # It may come sorted by importance.
    return code_coverage(bn.network_, codes, weights, eps)


def code_uncovered(bn: "Abstraction", codes: np.ndarray, eps: float = EPS) -> pd.DataFrame:
    """`uncovered` for inputs that are already interval codes."""
    rows = []
    covered = _covered_intervals(bn.network_, codes, eps)
    for feature, cuts, reached in zip(bn.feature_index_, bn.cuts_, covered, strict=True):
        edges = [-np.inf, *cuts, np.inf]
        rows += [(*feature, k, edges[k], edges[k + 1]) for k in np.flatnonzero(~reached)]
    return pd.DataFrame(rows, columns=["layer", "component", "interval", "low", "high"])


def uncovered(bn: "Abstraction", x: Any, eps: float = EPS) -> pd.DataFrame:
    """A row for each interval that `x` does not reach, with its bounds."""
    return code_uncovered(bn, bn.transform(x), eps)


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


def select_codes(network: LayeredNetwork, codes: np.ndarray, keep: str = "bfxcov") -> np.ndarray:
    """`select_tests` for inputs that are already interval codes."""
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


def select_tests(bn: "Abstraction", x: Any, keep: str = "bfxcov") -> np.ndarray:
    """Row numbers of a small part of `x` with the coverage of all of it, most useful first.

    `keep="bfcov"` keeps the intervals reached; `"bfxcov"` keeps the table cells too.
    """
    codes = bn.transform(x)
    return select_codes(bn.network_, codes, keep)
