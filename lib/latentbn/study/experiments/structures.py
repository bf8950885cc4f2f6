"""Bayesian networks of several structures over latent features, scored on held-out inputs.

Each structure gives every report input's log-probability, and its guess of the model's decision.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from latentbn.decisions.importance import mean_interval
from latentbn.decisions.tables import DecisionTables
from latentbn.paper.intervals import encode, fit_cuts
from latentbn.paper.network import network_for

SMOOTHINGS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
INTERVAL_CHOICES = (2, 3, 4, 6, 10, 20)
Scored = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Features:
    """The (inputs, layers, features) values and the decisions, for fitting, design and report."""

    values: list[np.ndarray]
    classes: list[np.ndarray]
    variance_share: np.ndarray  # (layers, features)

    @classmethod
    def of(cls, fitted: Any, parts: Sequence[Any], classes: list[np.ndarray]) -> "Features":
        """Those of an `Abstraction` or a `DecisionNetwork`."""
        shares = np.array([extractor.variance_share for extractor in fitted.extractors_])
        return cls([fitted.features(x).reshape(-1, *shares.shape) for x in parts], classes, shares)

    def first(self, count: int, layers: slice = slice(None)) -> "Features":
        """The first `count` features of each layer, which are those of a smaller fit."""
        values = [part[:, layers, :count] for part in self.values]
        return Features(values, self.classes, self.variance_share[layers, :count])

    def coded(self, n_intervals: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Quantile cuts, and the codes of each part."""
        flat = [part.reshape(len(part), -1) for part in self.values]
        cuts = [fit_cuts(column, n_intervals, "quantile", False) for column in flat[0].T]
        return cuts, [encode(part, cuts) for part in flat]


def _decision_as_child(features: Features, n_intervals: int) -> list[np.ndarray]:
    """For the design and report inputs: the commonest decision of their combination."""
    cuts, codes = features.coded(n_intervals)
    fit, *others = (np.ravel_multi_index(c.T, [len(edges) + 1 for edges in cuts]) for c in codes)
    seen, rows = np.unique(fit, return_inverse=True)
    overall = np.bincount(features.classes[0]) / len(fit)
    # The overall shares break ties, and fill the row of the unseen.
    counts = np.tile(overall, (len(seen) + 1, 1))
    np.add.at(counts, (rows, features.classes[0]), 1)
    return [counts.argmax(axis=1)[pd.Index(seen).get_indexer(other)] for other in others]


def layer_to_layer(features: Features, n_intervals: int) -> Scored:
    """The paper's edges, in the form that does best on the design inputs."""
    cuts, (fit, design, report) = features.coded(n_intervals)
    n_layers, count = features.variance_share.shape
    networks = (network_for(cuts, n_layers, smoothing).fit(fit) for smoothing in SMOOTHINGS)
    best = max(networks, key=lambda network: network.log_prob(design).mean())
    last = features.first(count, slice(-1, None))
    guesses = (_decision_as_child(last, n) for n in INTERVAL_CHOICES if n**count < 2**62)
    _, guess = max(guesses, key=lambda pair: np.mean(pair[0] == features.classes[1]))
    return best.log_prob(report), guess


def no_edges(features: Features, n_intervals: int) -> Scored:
    """Every node on its own."""
    cuts, (fit, _, report) = features.coded(n_intervals)
    commonest = np.bincount(features.classes[0]).argmax()
    return network_for(cuts, 1).fit(fit).log_prob(report), np.full(len(report), commonest)


def decision_as_parent(features: Features, n_intervals: int) -> Scored:
    """The decision is not shown to the network: the likelihood sums over it."""
    cuts, (fit, _, report) = features.coded(n_intervals)
    sizes, classes = [len(edges) + 1 for edges in cuts], features.classes[0]
    joint = DecisionTables.count(fit, classes, sizes, classes.max() + 1, 0.1).log_joint(report)
    return logsumexp(joint, axis=1), joint.argmax(axis=1)


def scores(
    candidates: Mapping[str, tuple[Callable[[Features, int], Scored], Features]],
    feature_counts: Sequence[int],
    n_intervals: int,
) -> pd.DataFrame:
    """A row per network, number of features per layer and measure, with a 95% interval."""
    rows = []
    for name, (structure, features) in candidates.items():
        for count in feature_counts:
            used = features.first(count)
            log_probability, guess = structure(used, n_intervals)
            measures = {
                "likelihood": mean_interval(log_probability / np.log(2) / used.variance_share.size),
                "variance": {"mean": used.variance_share.sum(axis=1).mean()},
                "fidelity": mean_interval(guess == used.classes[2]),
            }
            for measure, found in measures.items():
                rows.append({"network": name, "n_features": count, "measure": measure} | found)
    return pd.DataFrame(rows)
