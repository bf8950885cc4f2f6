"""Shift one feature's intervals and measure the effect: Algorithm 1 and the pairwise matrix."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from latentbn.errors import require_count
from latentbn.method.distances import distances
from latentbn.method.network import LayeredNetwork, Table

if TYPE_CHECKING:
    from latentbn.analysis.abstraction import Abstraction

Seed = int | np.random.Generator | None


def _shifted(codes: np.ndarray, column: int, n_intervals: int, steps: Any) -> np.ndarray:
    """Move by `steps` of 1 or -1; a step off either end goes to the single neighbour instead."""
    moved = np.array(codes, dtype=np.int64)
    if n_intervals > 1:
        target = moved[:, column] + steps
        moved[:, column] = np.where(
            (target < 0) | (target >= n_intervals), target - 2 * steps, target
        )
    return moved


def random_shift(
    codes: np.ndarray, column: int, n_intervals: int, random_state: Seed = None
) -> np.ndarray:
    """A copy of `codes` with each entry of `column` in a neighbouring interval, up or down.

    >>> random_shift([[0, 0], [0, 2]], column=1, n_intervals=3).tolist()
    [[0, 1], [0, 1]]
    """
    steps = np.random.default_rng(random_state).choice([-1, 1], len(codes))
    return _shifted(codes, column, n_intervals, steps)


def code_sensitivity(
    network: LayeredNetwork,
    codes: np.ndarray,
    repeats: int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """`sensitivity` for inputs that are already interval codes, with a row per column."""
    if repeats is not None:
        require_count("repeats", repeats, 1)
    rng, reference, rows = np.random.default_rng(random_state), network.probability(codes), []
    for column, size in enumerate(network.sizes):
        down, up = (network.probability(_shifted(codes, column, size, step)) for step in (-1, 1))
        # Repeats only decide how often each input goes up, so that count is all that is drawn.
        share_up = np.full(len(codes), 0.5)
        if repeats is not None:
            share_up = rng.binomial(repeats, share_up) / repeats
        weights = np.concatenate([1 - share_up, share_up])
        drawn = weights > 0
        pairs = np.tile(reference, 2)[drawn], np.concatenate([down, up])[drawn]
        rows.append(distances(*pairs, weights[drawn]))
    return pd.DataFrame(rows)


def sensitivity(
    bn: "Abstraction", x: Any, repeats: int | None = None, random_state: Seed = None
) -> pd.DataFrame:
    """Algorithm 1: the ten distances between Pr(x in B) before and after shifting each feature.

    `repeats=1` is the algorithm as printed. The default is the exact limit of many repeats, in
    which each input goes up and down with weight one half. L1 and L2 always mean one pass over `x`.
    """
    codes = bn.transform(x)
    return code_sensitivity(bn.network_, codes, repeats, random_state).set_axis(bn.feature_index_)


def table_mse(before: Table, after: Table) -> float:
    """The mean squared difference of two full tables. Rows that neither has seen are equal."""
    seen = np.union1d(before.seen, after.seen)
    gap = before.probabilities[before.rows_of(seen)] - after.probabilities[after.rows_of(seen)]
    return float(np.sum(gap**2) / (before.n_combinations * gap.shape[1]))


def refitted(network: LayeredNetwork, codes: np.ndarray) -> LayeredNetwork:
    """A network of the same structure, fitted on `codes`."""
    return LayeredNetwork(network.interval_counts, network.smoothing).fit(codes)


def code_pairwise(network: LayeredNetwork, codes: np.ndarray, random_state: Seed = 0) -> np.ndarray:
    """`pairwise` for inputs that are already interval codes."""
    rng, reference, rows = np.random.default_rng(random_state), refitted(network, codes), []
    for column, size in enumerate(network.sizes):
        shifted = refitted(network, random_shift(codes, column, size, rng))
        rows.append(list(map(table_mse, reference.tables_, shifted.tables_)))
    return np.array(rows)


def pairwise(bn: "Abstraction", x: Any, random_state: Seed = 0) -> pd.DataFrame:
    """How shifting a feature (row) changes each feature's table (column), refitted on `x`."""
    codes, index = bn.transform(x), bn.feature_index_
    return pd.DataFrame(code_pairwise(bn.network_, codes, random_state), index, index)
