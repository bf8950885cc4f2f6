"""From feature values to a fitted Bayesian network."""

import numpy as np

from latentbn.method.intervals import encode, fit_cuts
from latentbn.method.network import LayeredNetwork


def network_for(cuts: list[np.ndarray], n_layers: int, smoothing: float = 0.0) -> LayeredNetwork:
    """The unfitted network whose nodes have these cuts, layer after layer."""
    sizes = np.array([len(edges) + 1 for edges in cuts])
    return LayeredNetwork(sizes.reshape(n_layers, -1).tolist(), smoothing)


def fit_network(
    features: np.ndarray,
    n_layers: int,
    n_intervals: int,
    strategy: str,
    extended: bool,
    smoothing: float = 0.0,
) -> tuple[list[np.ndarray], LayeredNetwork]:
    """Cut each column of `features` into intervals, and count the tables."""
    cuts = [fit_cuts(values, n_intervals, strategy, extended) for values in features.T]
    return cuts, network_for(cuts, n_layers, smoothing).fit(encode(features, cuts))
