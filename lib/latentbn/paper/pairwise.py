"""The pairwise comparison of section 4.1, which gives Figure 4 and Table 2.

M[f, g] = MSE(table of g fitted on F_X, table of g fitted on random_shift(F_X, f))
"""

import numpy as np
import pandas as pd

from latentbn.models.forms import InputsLike
from latentbn.paper.abstraction import Abstraction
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


def pairwise(bn: Abstraction, x: InputsLike, random_state: Seed = 0) -> pd.DataFrame:
    """Table 2: how shifting one feature changes each feature's table.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, on which the tables are counted before and after each shift.
    random_state
        Seeds what is drawn at random.

    Returns
    -------
    pandas.DataFrame
        Mean squared differences, with a row per shifted feature and a column per table.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> float(lb.pairwise(bn, x).iloc[-1, 0])  # A late feature changes no earlier table.
    0.0
    """
    codes, index = bn.transform(x), bn.feature_index_
    matrix = code_pairwise(bn.network_, codes, random_state)
    return pd.DataFrame(matrix, index, index)
