"""The abstraction of section 3, from activations to Pr(x in B).

    F_X = Discr(X)                  extract features from each layer, and cut them into intervals
    Pr(X in B) = Pr(F_X in B)       look the intervals up in the network's tables

Fitting has two steps, so that many discretisations can share one extraction.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from latentbn.method.extraction import Extractor, fit_extractor
from latentbn.method.intervals import encode, fit_cuts
from latentbn.method.network import LayeredNetwork


class Discretised(NamedTuple):
    """Each feature's cuts, and the network over its intervals."""

    cuts: list[np.ndarray]
    network: LayeredNetwork

    def probability(self, features: np.ndarray) -> np.ndarray:
        """Pr(x in B) for each row of features."""
        return self.network.probability(encode(features, self.cuts))


def fit_features(
    activations: Iterable[tuple[str, np.ndarray]],
    extraction: str,
    n_features: int,
    rng: np.random.Generator,
    classes: np.ndarray | None = None,
) -> tuple[list[Extractor], np.ndarray]:
    """The extractors of (layer, rows) pairs, and their features. It overwrites the rows."""
    fitted = [
        fit_extractor(extraction, rows, n_features, layer, rng, classes)
        for layer, rows in activations
    ]
    return [extractor for extractor, _ in fitted], np.hstack([values for _, values in fitted])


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
) -> Discretised:
    """Cut each column of `features` into intervals, and count the tables."""
    cuts = [fit_cuts(values, n_intervals, strategy, extended) for values in features.T]
    return Discretised(cuts, network_for(cuts, n_layers, smoothing).fit(encode(features, cuts)))
