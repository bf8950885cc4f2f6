"""Test coverage (Berthier et al. 2021), which section 6 proposes to weight; and test selection.

BFCov = mean over nodes of the share of intervals with P(interval) >= eps
BFdCov = mean over nodes with parents of the share of cells with
         P(interval | parents) >= eps  or  P(interval) < eps
BFxCov = BFCov * BFdCov
"""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import InputError
from latentbn.paper.network import LayeredNetwork, refitted

EPS = 1e-8


def covered_intervals(
    network: LayeredNetwork, codes: np.ndarray, eps: float = EPS
) -> list[np.ndarray]:
    """Per node, whether each interval has a frequency of at least `eps`."""
    columns = zip(np.transpose(codes), network.sizes, strict=True)
    return [np.bincount(column, minlength=size) / len(codes) >= eps for column, size in columns]


def code_coverage(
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
