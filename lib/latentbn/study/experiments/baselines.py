"""Known ways to detect unusual inputs, in several forms each, to compare the monitor with."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn.neighbors import NearestNeighbors

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.surprise import conformal_p_values, fit_layer_gaussians, logit_margin
from latentbn.method.abstraction import fit_network
from latentbn.method.intervals import encode
from latentbn.models.protocol import Probe
from latentbn.models.tap import Tap

N_NEIGHBOURS, MAX_REFERENCES = 5, 10_000


def log_odds(logits: np.ndarray) -> np.ndarray:
    """ln p / (1 - p) of the top class. The float32 softmax itself is exactly 1 for most inputs."""
    ordered = np.sort(logits.astype(float), axis=1)
    return ordered[:, -1] - special.logsumexp(ordered[:, :-1], axis=1)


class Seen(NamedTuple):
    """What the baselines take from some inputs."""

    means: list[np.ndarray]
    logits: np.ndarray
    features: np.ndarray


class Baselines:
    """Fitted on the same clean inputs and layers as `bn`, which is the paper's abstraction."""

    def __init__(self, bn: Abstraction, x: Any) -> None:
        self.bn = bn
        probes = [Probe(layer, "mean") for layer in bn.layer_info_]
        self.tap = Tap(bn.form_, bn.input_shape_, [*probes, bn.form_.head(bn.input_shape_)])
        *means, logits = self.tap.read(bn.checked_inputs(x))
        self.gaussians, used, held = fit_layer_gaussians(means, logits, np.random.default_rng(0))
        self.neighbours = [
            NearestNeighbors(n_neighbors=N_NEIGHBOURS).fit(m[used[:MAX_REFERENCES]] @ g.whitening)
            for m, g in zip(means, self.gaussians, strict=True)
        ]
        self.usual = self._statistics([m[held] for m in means], logits[held])
        features = bn.features(x)
        self.networks = {
            f"{strategy}{count}": fit_network(features, len(means), count, strategy, False, 0.5)
            for strategy in ("uniform", "quantile")
            for count in (5, 10)
        }

    def _statistics(self, means: list[np.ndarray], logits: np.ndarray) -> dict[str, np.ndarray]:
        """Each an (inputs, layers) array, or one column for the confidence and the margin."""
        whitened = [m @ g.whitening for m, g in zip(means, self.gaussians, strict=True)]
        pairs = zip(self.gaussians, whitened, strict=True)
        searches = zip(self.neighbours, whitened, strict=True)
        return {
            "Mahalanobis": np.transpose([g.distances(w, logits.argmax(axis=1)) for g, w in pairs]),
            "nearest neighbours": np.transpose([s.kneighbors(w)[0].mean(1) for s, w in searches]),
            "confidence": log_odds(logits)[:, None],
            "margin": logit_margin(logits)[:, None],
        }

    def read(self, x: Any) -> Seen:
        """Read the network. Recorded inputs pass through it once."""
        features = self.bn.features(x)
        *means, logits = self.tap.read(self.bn.checked_inputs(x))
        return Seen(means, logits, features)

    def improbabilities(self, seen: Seen) -> dict[tuple[str, str], np.ndarray]:
        """The paper's -ln Pr(x in B) per discretisation, and the same for independent features."""
        columns = {}
        for form, (cuts, network) in self.networks.items():
            codes = encode(seen.features, cuts)
            counts = (table.counts.sum(axis=0) + table.smoothing for table in network.tables_)
            shares = [c[own] / c.sum() for c, own in zip(counts, codes.T, strict=True)]
            columns["paper's probability", form] = -network.log_prob(codes)
            columns["the same without edges", form] = -np.log(shares).sum(axis=0)
        return columns

    def scores(self, x: Any) -> pd.DataFrame:
        """A column per (detector, form); higher is more unusual."""
        seen = x if isinstance(x, Seen) else self.read(x)
        found, columns = self._statistics(seen.means, seen.logits), self.improbabilities(seen)

        def evidence(kind: str, sign: int = 1) -> np.ndarray:
            pairs = zip(sign * found[kind].T, np.sort(sign * self.usual[kind].T), strict=True)
            return -np.log([conformal_p_values(values, usual) for values, usual in pairs]).T

        low, high = evidence("confidence", -1)[:, 0], evidence("confidence")[:, 0]
        columns["softmax confidence", "low"] = -found["confidence"][:, 0]
        columns["softmax confidence", "low or high"] = np.maximum(low, high)
        for kind in ("Mahalanobis", "nearest neighbours"):
            z = (found[kind] - self.usual[kind].mean(axis=0)) / self.usual[kind].std(axis=0)
            forms = {"sum of layers": z.sum(axis=1), "largest layer": z.max(axis=1)}
            forms |= {f"layer {i + 1}": column for i, column in enumerate(z.T)}
            columns |= {(kind, form): values for form, values in forms.items()}
        layers = evidence("Mahalanobis")
        depths = {"all layers": layers.sum(axis=1), "layer 1": layers[:, 0]}
        for (depth, used), kind in product(depths.items(), ("confidence", "margin")):
            low, high = evidence(kind, -1)[:, 0], evidence(kind)[:, 0]
            sides = {"low": low, "low or high": np.maximum(low, high), "low and high": low + high}
            for side, output in sides.items():
                columns["Fisher combination", f"{depth}, {side} {kind}"] = used + output
        return pd.DataFrame(columns)


def ks_statistics(batches: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The two-sample Kolmogorov-Smirnov statistic of each row of `batches` against `reference`."""
    ordered, reference, size = np.sort(batches, axis=1), np.sort(reference), batches.shape[1]
    up_to, below = (
        np.searchsorted(reference, ordered, s) / len(reference) for s in ("right", "left")
    )
    steps = np.arange(size) / size
    return np.maximum(steps + 1 / size - up_to, below - steps).max(axis=1)
