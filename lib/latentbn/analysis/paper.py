"""The paper's analyses of a fitted `Abstraction`: read the codes, call `method`, label the rows."""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.method import algorithm_1_sensitivity, pairwise_comparison
from latentbn.method import coverage as measures
from latentbn.method.coverage import EPS
from latentbn.method.random_shift import Seed


def sensitivity(
    bn: Abstraction, x: Any, repeats: int | None = None, random_state: Seed = None
) -> pd.DataFrame:
    """Algorithm 1: the ten distances between Pr(x in B) before and after shifting each feature.

    `repeats=1` is the algorithm as printed. The default is the exact limit of many repeats, in
    which each input goes up and down with weight one half. L1 and L2 always mean one pass over `x`.
    """
    codes = bn.transform(x)
    table = algorithm_1_sensitivity.sensitivity(bn.network_, codes, repeats, random_state)
    return table.set_axis(bn.feature_index_)


def pairwise(bn: Abstraction, x: Any, random_state: Seed = 0) -> pd.DataFrame:
    """How shifting a feature (row) changes each feature's table (column), refitted on `x`."""
    codes, index = bn.transform(x), bn.feature_index_
    matrix = pairwise_comparison.pairwise(bn.network_, codes, random_state)
    return pd.DataFrame(matrix, index, index)


def coverage(bn: Abstraction, x: Any, weights: Any = None, eps: float = EPS) -> pd.Series:
    """BFCov, BFdCov and their product BFxCov, from the frequencies in `x`.

    BFCov is the mean share of a node's intervals with a frequency of at least `eps`. BFdCov is
    the mean, over nodes with parents, of the share of table cells that are at least `eps` or
    whose interval is not covered. It is therefore high for very few inputs, and falls before it
    rises: read `reached_cells` beside it. `weights`, one per feature, make both means weighted.
    """
    codes = bn.transform(x)
    return measures.coverage(bn.network_, codes, bn.in_feature_order(weights), eps)


def reached_cells(bn: Abstraction, x: Any) -> float:
    """The share of a table's cells that hold an input of `x`, averaged over nodes with parents.

    Unlike BFdCov it lets no cell off, so it never falls as inputs are added.
    """
    codes = bn.transform(x)
    return measures.reached_cells(bn.network_, codes)


def uncovered(bn: Abstraction, x: Any, eps: float = EPS) -> pd.DataFrame:
    """A row for each interval that `x` does not reach, with its bounds."""
    codes, rows = bn.transform(x), []
    covered = measures.covered_intervals(bn.network_, codes, eps)
    for feature, cuts, reached in zip(bn.feature_index_, bn.cuts_, covered, strict=True):
        edges = [-np.inf, *cuts, np.inf]
        rows += [(*feature, k, edges[k], edges[k + 1]) for k in np.flatnonzero(~reached)]
    return pd.DataFrame(rows, columns=["layer", "component", "interval", "low", "high"])


def select_tests(bn: Abstraction, x: Any, keep: str = "bfxcov") -> np.ndarray:
    """Row numbers of a small part of `x` with the coverage of all of it, most useful first.

    `keep="bfcov"` keeps the intervals reached; `"bfxcov"` keeps the table cells too.
    """
    codes = bn.transform(x)
    return measures.select_tests(bn.network_, codes, keep)
