"""Coverage of greedily selected test sets beside random ones."""

import numpy as np
import pandas as pd

from latentbn.method.coverage import coverage
from latentbn.method.network import LayeredNetwork

N_RANDOM_ORDERS = 10


def selection_curves(
    network: LayeredNetwork, codes: np.ndarray, selected: np.ndarray
) -> pd.DataFrame:
    """Coverage of the first n of the `selected` rows, and of n random rows, as n grows."""
    rng = np.random.default_rng(0)
    orders = [("selected", selected)]
    orders += [("random", rng.permutation(len(codes))) for _ in range(N_RANDOM_ORDERS)]
    sizes = np.unique([*np.geomspace(1, len(codes), 25).round().astype(int), len(selected)])
    return pd.DataFrame(
        {"selection": name, "inputs": size} | coverage(network, codes[order[:size]]).to_dict()
        for name, order in orders
        for size in sizes[sizes <= len(order)]
    )
