"""The pairwise comparison of section 4.1, which gives Figure 4 and Table 2.

M[f, g] = MSE(table of g fitted on F_X, table of g fitted on random_shift(F_X, f))
"""

import numpy as np

from latentbn.paper.network import LayeredNetwork, Table, refitted
from latentbn.paper.sensitivity import Seed, random_shift


def table_mse(before: Table, after: Table) -> float:
    """The mean squared difference of two full tables. Rows that neither has seen are equal."""
    seen = np.union1d(before.seen, after.seen)
    gap = before.probabilities[before.rows_of(seen)] - after.probabilities[after.rows_of(seen)]
    return float(np.sum(gap**2) / (before.n_combinations * gap.shape[1]))


def code_pairwise(network: LayeredNetwork, codes: np.ndarray, random_state: Seed = 0) -> np.ndarray:
    """M, with a row per shifted feature and a column per table."""
    rng, reference, rows = np.random.default_rng(random_state), refitted(network, codes), []
    for column, size in enumerate(network.sizes):
        shifted = refitted(network, random_shift(codes, column, size, rng))
        rows.append(list(map(table_mse, reference.tables_, shifted.tables_)))
    return np.array(rows)
