"""Test coverage (Berthier et al. 2021), which section 6 proposes to weight; and test selection.

BFCov = mean over nodes of the share of intervals with P(interval) >= eps
BFdCov = mean over nodes with parents of the share of cells with
         P(interval | parents) >= eps  or  P(interval) < eps
BFxCov = BFCov * BFdCov
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentbn.errors import InputError
from latentbn.models.forms import InputsLike
from latentbn.paper.abstraction import Abstraction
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


def coverage(
    bn: Abstraction, x: InputsLike, weights: ArrayLike | None = None, eps: float = EPS
) -> pd.Series:
    """How much of the Bayesian network some test inputs reach.

    BFCov is the mean share of a node's intervals that are covered. BFdCov is the mean, over nodes
    with parents, of the share of table cells that are covered or whose interval is not. It is
    therefore high for very few inputs, and falls before it rises: read `reached_cells` beside it.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    weights
        One per feature. They make both means weighted.
    eps
        An interval or a table cell is covered from this frequency on.

    Returns
    -------
    pandas.Series
        `bfcov`, `bfdcov`, and their product `bfxcov`.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> [round(lb.coverage(bn, x[:n])["bfcov"].item(), 2) for n in (1, 200)]
    [0.33, 1.0]
    """
    codes = bn.transform(x)
    return code_coverage(bn.network_, codes, bn.in_feature_order(weights), eps)


def uncovered(bn: Abstraction, x: InputsLike, eps: float = EPS) -> pd.DataFrame:
    """The intervals that some test inputs do not reach.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    eps
        An interval or a table cell is covered from this frequency on.

    Returns
    -------
    pandas.DataFrame
        A row per interval: its `layer`, `component` and number, and its `low` and `high` ends.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> len(lb.uncovered(bn, x[:1]))  # One input leaves two intervals of each feature.
    12
    """
    codes, rows = bn.transform(x), []
    covered = covered_intervals(bn.network_, codes, eps)
    for feature, cuts, reached in zip(bn.feature_index_, bn.cuts_, covered, strict=True):
        edges = [-np.inf, *cuts, np.inf]
        rows += [(*feature, k, edges[k], edges[k + 1]) for k in np.flatnonzero(~reached)]
    return pd.DataFrame(rows, columns=["layer", "component", "interval", "low", "high"])
