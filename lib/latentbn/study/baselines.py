"""Known ways to detect unusual inputs and batches, in several forms each, to compare ours with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors

from latentbn.models.protocol import Probe
from latentbn.models.tap import Tap
from latentbn.monitor.surprise import conformal_p_values, fit_layer_gaussians, logit_margin
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.intervals import encode
from latentbn.paper.network import fit_network

N_NEIGHBOURS, MAX_REFERENCES = 5, 10_000
BANDWIDTH_INPUTS, N_SPREAD = 300, 200
LEVEL, N_CLEAN_BATCHES, N_SHIFTED_BATCHES = 0.05, 1_000, 200
MARGIN_WEIGHTS = (0.5, 1)
# Given some inputs, a function from (batches, size) row numbers to a statistic per batch.
Statistic = Callable[[np.ndarray], np.ndarray]
Columns = Callable[["Seen"], np.ndarray]


def log_odds(logits: np.ndarray) -> np.ndarray:
    """ln p / (1 - p) of the top class. The float32 softmax itself is exactly 1 for most inputs."""
    ordered = np.sort(logits.astype(float), axis=1)
    return ordered[:, -1] - special.logsumexp(ordered[:, :-1], axis=1)


def auroc(lower: np.ndarray, higher: np.ndarray) -> float:
    """The chance that a value of `lower` is below one of `higher`. A tie counts half."""
    wins = stats.mannwhitneyu(higher, lower, method="asymptotic").statistic
    return float(wins / (len(lower) * len(higher)))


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
        """Read the network. A recording saves the passes through it."""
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

    def scores(self, seen: Seen) -> pd.DataFrame:
        """A column per (detector, form); higher is more unusual."""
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


@cache
def drawn_batches(n_inputs: int, size: int, count: int) -> np.ndarray:
    """(count, size) random row numbers, with no repeat in a batch."""
    rng = np.random.default_rng([n_inputs, size])
    return np.array([rng.choice(n_inputs, size, replace=False) for _ in range(count)])


def alarm_limit(statistic: Statistic, n_clean: int, size: int) -> Any:
    """What 5% of clean batches exceed. No baseline loses power to a cautious null law."""
    return np.quantile(statistic(drawn_batches(n_clean, size, N_CLEAN_BATCHES)), 1 - LEVEL, axis=-1)


def batch_distances(batches: np.ndarray, reference: np.ndarray) -> list[np.ndarray]:
    """`l2`, `cos` and `af`, as `distances` gives them, from `reference` to each of many batches."""
    l2 = np.linalg.norm(batches - reference, axis=1)
    lengths = np.linalg.norm(batches, axis=1) * np.linalg.norm(reference)
    cos = 1 - batches @ reference / np.where(lengths > 0, lengths, 1)
    af = l2**2 / len(reference) / reference.var() if np.ptp(reference) else np.sign(l2)
    return [l2, cos * (l2 > 0), af]


def alarm_rates(usual: np.ndarray, new: Mapping[str, np.ndarray], size: int) -> pd.DataFrame:
    """How often batches of each `new` set of scores raise an alarm, at 5% false alarms.

    Half of the `usual` scores are the reference, and the rest set the thresholds. The columns are
    the Kolmogorov-Smirnov statistic, and the distances of Figure 6 from one reference batch.
    """
    reference, calibration = np.array_split(usual, 2)

    def statistics(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        distances = batch_distances(scores[rows], reference[:size])
        return np.array([ks_statistics(scores[rows], reference), *distances])

    limits, rates = alarm_limit(partial(statistics, calibration), len(calibration), size), {}
    for name, scores in new.items():
        found = statistics(scores, drawn_batches(len(scores), size, N_SHIFTED_BATCHES))
        rates[name] = np.mean(found > limits[:, None], axis=1)
    return pd.DataFrame(rates, ["ks", "l2", "cos", "af"]).T.rename_axis("inputs")


def largest_ks(rows: np.ndarray, reference: np.ndarray) -> Statistic:
    """The largest Kolmogorov-Smirnov statistic over the columns."""
    pairs = list(zip(rows.T, reference.T, strict=True))
    return lambda batches: np.max([ks_statistics(a[batches], b) for a, b in pairs], axis=0)


def mmd(rows: np.ndarray, reference: np.ndarray) -> Statistic:
    """The unbiased squared MMD with a Gaussian kernel of median width, less its constant term."""
    gamma = 1 / float(np.median(pdist(reference[:BANDWIDTH_INPUTS], "sqeuclidean")))
    across, lengths = rbf_kernel(rows, reference, gamma).mean(axis=1), np.square(rows).sum(axis=1)

    def statistic(batches: np.ndarray) -> np.ndarray:
        x, own, size = rows[batches], lengths[batches], batches.shape[1]
        kernel = np.exp(gamma * (2 * x @ x.transpose(0, 2, 1) - own[:, None] - own[..., None]))
        within = (kernel.sum(axis=(1, 2)) - size) / (size * (size - 1))
        return within - 2 * across[batches].mean(axis=1)

    return statistic


def _mmd_with_margin(rows: np.ndarray, reference: np.ndarray, weight: float) -> Statistic:
    """The larger of two MMDs, each in units of its clean spread: of the last column, the margin,
    times `weight`, and of all the others. One kernel for both would drown the margin."""
    parts = [(mmd(rows[:, at], reference[:, at]), mmd(reference[:, at], reference[:, at]))
             for at in (np.s_[:-1], np.s_[-1:])]  # fmt: skip

    def statistic(batches: np.ndarray) -> np.ndarray:
        rng, scores = np.random.default_rng(0), []
        clean = rng.permuted(np.tile(np.arange(len(reference)), (N_SPREAD, 1)), axis=1)
        for new, usual in parts:
            null = usual(clean[:, : batches.shape[1]])
            scores.append((new(batches) - null.mean()) / null.std())
        return np.maximum(scores[0], weight * scores[1])

    return statistic


def chi_square(
    codes: np.ndarray, reference: np.ndarray, join: Callable[..., np.ndarray]
) -> Statistic:
    """Pearson's two-sample statistic on each column's counts, joined over the columns."""
    cells = 1 + max(codes.max(), reference.max())

    def of_column(drawn: np.ndarray, usual: np.ndarray) -> np.ndarray:
        count, size = drawn.shape
        apart = drawn + cells * np.arange(count)[:, None]
        new = np.bincount(apart.ravel(), minlength=count * cells).reshape(count, cells)
        old = np.bincount(usual, minlength=cells)
        gaps = np.square(new / size - old / len(usual))
        return size * len(usual) * (gaps / np.maximum(new + old, 1)).sum(axis=1)

    pairs = list(zip(codes.T, reference.T, strict=True))
    return lambda batches: join([of_column(a[batches], b) for a, b in pairs], axis=0)


@dataclass(frozen=True)
class BatchForm:
    """A statistic, and the columns that it is taken on."""

    statistic: Callable[[np.ndarray, np.ndarray], Statistic]
    columns: Columns

    def between(self, seen: Seen, reference: Seen) -> Statistic:
        """The statistic of batches from `seen`, against `reference`."""
        return self.statistic(self.columns(seen), self.columns(reference))


def batch_forms(baselines: Baselines) -> dict[tuple[str, str], BatchForm]:
    """Every (test, form)."""

    def means(seen: Seen, layers: list[int], whitened: bool) -> np.ndarray:
        maps = [baselines.gaussians[i].whitening for i in layers]
        pairs = zip((seen.means[i] for i in layers), maps, strict=True)
        return np.hstack([rows @ whitening if whitened else rows for rows, whitening in pairs])

    def codes(seen: Seen, form: str, edges: bool) -> np.ndarray:
        cuts, network = baselines.networks[form]
        found = encode(seen.features, cuts)
        links = [(p, child) for child, table in enumerate(network.tables_) for p in table.parents]
        parents, children = np.transpose(links)
        return found[:, parents] * network.sizes.max() + found[:, children] if edges else found

    def beside(columns: Columns, seen: Seen) -> np.ndarray:
        return np.c_[columns(seen), logit_margin(seen.logits)]

    outputs: dict[str, Columns] = {
        "softmax": lambda seen: special.log_softmax(seen.logits.astype(float), axis=1),
        "margin": lambda seen: logit_margin(seen.logits)[:, None],
    }
    forms = {(f"KS on the {k}", "as it is"): BatchForm(largest_ks, v) for k, v in outputs.items()}
    forms["MMD", "softmax"] = BatchForm(mmd, lambda seen: special.softmax(seen.logits, axis=1))
    every = list(range(len(baselines.gaussians)))
    depths = {f"layer {i + 1}": [i] for i in every} | {"all layers": every}
    for (depth, layers), whitened in product(depths.items(), (False, True)):
        columns = partial(means, layers=layers, whitened=whitened)
        name = f"{depth}, whitened" if whitened else depth
        forms["MMD", name] = BatchForm(mmd, columns)
        for weight in MARGIN_WEIGHTS:
            both = partial(_mmd_with_margin, weight=weight)
            forms["MMD", f"{name}, margin x {weight}"] = BatchForm(both, partial(beside, columns))
    forms["MMD", "margin"] = BatchForm(mmd, outputs["margin"])
    for edges, form, join in product((False, True), baselines.networks, (np.sum, np.max)):
        name = "paper's counts along edges" if edges else "paper's interval counts"
        forms[name, f"{form}, {join.__name__}"] = BatchForm(
            partial(chi_square, join=join), partial(codes, form=form, edges=edges)
        )
    return forms
