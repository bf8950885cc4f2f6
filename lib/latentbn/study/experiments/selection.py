"""Coverage of greedily selected test sets beside random ones, and of growing ones."""

import numpy as np
import pandas as pd

from latentbn.method.coverage import coverage, reached_cells
from latentbn.method.network import LayeredNetwork

N_RANDOM_ORDERS = 10
GROWTH_STEP = 10


def _measures(network: LayeredNetwork, codes: np.ndarray) -> dict[str, float]:
    return coverage(network, codes).to_dict() | {"reached_cells": reached_cells(network, codes)}


def growth(network: LayeredNetwork, given: np.ndarray, added: np.ndarray) -> pd.DataFrame:
    """BFdCov and the share of cells reached, as the `added` codes join the `given` ones."""
    counts = [*range(0, len(added), GROWTH_STEP), len(added)]
    rows = [{"added": n} | _measures(network, np.vstack([given, added[:n]])) for n in counts]
    return pd.DataFrame(rows)[["added", "bfdcov", "reached_cells"]]


def selection_curves(
    network: LayeredNetwork, codes: np.ndarray, selected: np.ndarray
) -> pd.DataFrame:
    """Coverage of the first n of the `selected` rows, and of n random rows, as n grows."""
    rng = np.random.default_rng(0)
    orders = [("selected", selected)]
    orders += [("random", rng.permutation(len(codes))) for _ in range(N_RANDOM_ORDERS)]
    sizes = np.unique([*np.geomspace(1, len(codes), 25).round().astype(int), len(selected)])
    return pd.DataFrame(
        {"selection": name, "inputs": size} | _measures(network, codes[order[:size]])
        for name, order in orders
        for size in sizes[sizes <= len(order)]
    )
