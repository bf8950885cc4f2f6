"""The statistics of single inputs: surprise, p-values, and what makes a calibration valid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import stats
from sklearn.covariance import ledoit_wolf
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize, scale
from sklearn.utils.extmath import randomized_svd

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs

MIN_TAIL_INPUTS = 10  # beyond the last cut that is taken from the data
SLOPE_CUTS = 3
MAX_EXACT_SPLITS = 20_000
MAX_KEPT = 50_000
HARMLESS_SHARE = 0.02
MAX_EXACT_WIDTH, WIDE_AXES = 1_024, 400
MIN_NEIGHBOURS, NEAR = 4, 0.5
NEAR_BY_CHANCE = 0.25  # Independent inputs come close to it only in one or two dimensions.

# How much nearer neighbours may be than distant rows. A file sorted by class is no stream, and
# sorting brings together what one source gave.
MOST_SERIAL, MOST_SERIAL_IF_SORTED = 0.05, 0.3


def halving_cuts(values: np.ndarray) -> np.ndarray:
    """The values that leave 1, 1/2, 1/4, ... of the mass above them, while the data last."""
    halvings = max(2, int(np.log2(len(values) / MIN_TAIL_INPUTS)))
    cuts = np.quantile(np.asarray(values, dtype=float), 1 - 0.5 ** np.arange(halvings + 1))
    # Tied values would give intervals of no width.
    return cuts + np.arange(len(cuts)) * 1e-6 * max(np.abs(cuts).max(), 1e-6)


def surprise(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """-log2 of the mass above each value: the number of its interval, interpolated.

    The intervals continue past the data at the width of the last few, so that extreme values
    stay ordered.
    """
    last = len(cuts) - 1
    back = min(SLOPE_CUTS, last - 1)
    width = (cuts[last] - cuts[last - back]) / back
    beyond = np.maximum(values - cuts[last], 0) / width
    return np.interp(values, cuts, np.arange(len(cuts))) + beyond


def conformal_p_values(scores: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """The share of the sorted calibration scores, plus the input, that are at least as high."""
    higher = len(calibration) - np.searchsorted(calibration, scores, "left")
    return (higher + 1) / (len(calibration) + 1)


def batch_p_value(scores: np.ndarray, calibration: np.ndarray) -> float:
    """Test whether a batch scores higher than the calibration inputs.

    The statistic is Fisher's sum of -ln p, with each p a rank among both samples together. That
    makes it a permutation test, which stays valid although all inputs share one calibration set.
    Where there are too many permutations to count, a gamma law with their exact mean and variance
    stands in for them, down to the least p-value that they could give.
    """
    pooled = np.concatenate([scores, calibration])
    size, total = len(scores), len(pooled)
    evidence = -np.log(stats.rankdata(-pooled, "max") / (total + 1))
    mean, variance = size * evidence.mean(), size * evidence.var() * (total - size) / (total - 1)
    if np.ptp(evidence) == 0:
        return 1.0
    fewer, observed = min(size, total - size), evidence[:size].sum()
    splits = math.comb(total, min(fewer, 1_000))  # Beyond that, the floor underflows to 0 anyway.
    if splits <= MAX_EXACT_SPLITS or fewer == 1:
        sums = evidence[np.array(list(combinations(range(total), fewer)))].sum(axis=1)
        return float(np.mean((sums if fewer == size else evidence.sum() - sums) >= observed - 1e-9))
    tail = stats.gamma.sf(observed, mean**2 / variance, scale=variance / mean)
    return max(float(tail), 1 / splits)


def logit_margin(logits: np.ndarray) -> np.ndarray:
    """The largest logit's lead over the second."""
    top = np.partition(logits, -2, axis=1)
    return top[:, -1] - top[:, -2]


def _wide_whitening(rows: np.ndarray) -> np.ndarray:
    """The leading axes get their own variances, and all other directions share their mean.

    This is probabilistic PCA (Tipping and Bishop, 1999), and needs no full eigendecomposition.
    """
    (n_rows, width), count = rows.shape, min(WIDE_AXES, len(rows) // 4)
    _, lengths, axes = randomized_svd(rows, count, n_iter=1, random_state=0)
    variances = lengths**2 / n_rows
    rest = max(
        (np.einsum("ij,ij->", rows, rows) / n_rows - variances.sum()) / (width - count), 1e-3
    )
    whitening = (axes.T * (np.maximum(variances, rest) ** -0.5 - rest**-0.5)) @ axes
    whitening[np.diag_indices(width)] += rest**-0.5
    return whitening


@dataclass(frozen=True)
class ClassGaussians:
    """A Gaussian per class with one shared covariance, as a whitening map and whitened means."""

    whitening: np.ndarray
    means: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, classes: np.ndarray, n_classes: int) -> "ClassGaussians":
        """Estimate with Ledoit-Wolf shrinkage, so that dead or few neurons do no harm."""
        rows = rows.astype(np.float64)
        sums = np.tile(rows.mean(axis=0), (n_classes, 1))  # A class never predicted gets this.
        np.add.at(sums, classes, rows)
        means = sums / (np.bincount(classes, minlength=n_classes)[:, None] + 1)
        residuals = rows - means[classes]
        spread = residuals.std(axis=0)
        spread = np.maximum(spread, 1e-2 * spread.mean() + 1e-6 * (np.abs(rows).max() or 1))
        if rows.shape[1] > MAX_EXACT_WIDTH:
            whitening = _wide_whitening((residuals / spread).astype(np.float32)) / spread[:, None]
        else:
            covariance = ledoit_wolf(residuals / spread, assume_centered=True)[0]
            values, vectors = np.linalg.eigh(covariance)
            whitening = vectors / np.sqrt(np.maximum(values, 1e-6)) / spread[:, None]
        return cls(whitening.astype(np.float32), (means @ whitening).astype(np.float32))

    def distances(self, whitened: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """The Mahalanobis distance of whitened rows to their classes."""
        return np.linalg.norm((whitened - self.means[classes]).astype(np.float64), axis=1)


def fit_layer_gaussians(
    layers: list[np.ndarray], logits: np.ndarray, rng: np.random.Generator
) -> tuple[list[ClassGaussians], np.ndarray, np.ndarray]:
    """Each layer's Gaussians, the rows that fitted them, and the third that was held out.

    Distances look too small on the rows that fitted the Gaussians, so others must set their scale.
    """
    held, used = np.split(rng.permutation(len(logits)), [len(logits) // 3])
    classes = logits[used].argmax(axis=1)
    return [ClassGaussians.fit(rows[used], classes, logits.shape[1]) for rows in layers], used, held


def smallest_checksums(checksums: np.ndarray) -> np.ndarray:
    """A bounded sample in which equal rows stand or fall together."""
    return np.sort(checksums)[:MAX_KEPT]


def require_apart(fitting: np.ndarray, calibration: np.ndarray) -> None:
    """Compare the `smallest_checksums` of the fitting rows with those of all calibration rows."""
    if len(fitting) == MAX_KEPT:
        calibration = calibration[calibration <= fitting[-1]]
    if len(fitting) and len(calibration):
        # Discrete inputs coincide by chance, about as often as the fitting rows do (Good-Turing).
        by_chance = 1 - np.sum(np.unique(fitting, return_counts=True)[1] == 1) / len(fitting)
        shared, allowed = int(np.isin(calibration, fitting).sum()), by_chance * 1.2 + HARMLESS_SHARE
        if stats.binom.sf(shared - 1, len(calibration), min(allowed, 1)) < 1e-4:
            raise InputError(
                f"{shared / len(calibration):.0%} of the calibration inputs are also fitting "
                "inputs. They look too usual, which would raise false alarms. Calibrate on others."
            )


def near_copies(rows: np.ndarray) -> float:
    """The share of rows whose nearest neighbour is far nearer than their other neighbours foretell.

    Among independent draws in any dimension, the distance grows as much from the first neighbour to
    the k-th as from the k-th to the k²-th. Among copies, it grows much more in the first stretch.
    """
    k = math.isqrt(len(rows) // 2)
    if k < MIN_NEIGHBOURS:
        return 0.0
    distances = np.partition(pairwise_distances(rows.astype(float)), [1, k, k * k], axis=1)
    first, middle, far = distances[:, [1, k, k * k]].T + 1e-12
    # The cube and the factor leave room for chance.
    return float(np.mean(first / middle < NEAR * (middle / far) ** 3))


def _has_copies(inputs: Inputs, checksums: np.ndarray) -> bool:
    """Whether many rows recur, though their columns vary too much for that to be chance."""
    _, first, counts = np.unique(checksums, return_index=True, return_counts=True)
    if np.mean(counts > 1) <= NEAR_BY_CHANCE:
        return False
    rows = inputs.values(first[:100]).reshape(len(first[:100]), -1)
    columns = rows.T[:: 1 + rows.shape[1] // 2_000]
    variety = sum(stats.entropy(np.unique(it, return_counts=True)[1]) for it in columns)
    return variety > 2.5 * math.log(len(counts))


def _has_near_copies(inputs: Inputs, first_layer: np.ndarray, rows: np.ndarray) -> bool:
    """Deeper layers bring unlike inputs together. So may the first, so a table must show it too."""
    allowed = NEAR_BY_CHANCE + 0.5 / len(rows) ** 0.5
    if near_copies(first_layer[rows]) <= allowed:
        return False
    return len(inputs.shape) != 1 or near_copies(scale(inputs.values(rows).astype(float))) > allowed


def _is_series(layers: Sequence[np.ndarray], classes: np.ndarray, shares: np.ndarray) -> bool:
    """Whether rows are more like the next one than like one a little further on.

    That lag is short enough to stay within a class, in a file that is sorted by class.
    """
    lag, chance = max(2, len(classes) // (8 * int(np.count_nonzero(shares)))), shares @ shares
    if len(classes) <= lag + MIN_NEIGHBOURS:
        return False
    is_sorted = np.mean(classes[lag:] == classes[:-lag]) - chance > (1 - chance) / 4
    for rows in layers:
        unit = normalize(rows - rows.mean(axis=0))
        near, far = (np.square(unit[:-lag] - unit[k:][: len(unit) - lag]).sum(1) for k in (1, lag))
        gain, most = far - near, MOST_SERIAL_IF_SORTED if is_sorted else MOST_SERIAL
        if gain.mean() > max(most * far.mean(), 4.5 * stats.sem(gain)):
            return True
    return False


def require_independent(
    inputs: Inputs, layers: Sequence[np.ndarray], classes: np.ndarray, class_counts: np.ndarray
) -> None:
    """Refuse clean inputs that are plainly not independent draws.

    `layers` and `classes` are the residuals and predictions of the first inputs, in their order.
    """
    checksums = inputs.checksums()
    distinct = np.unique(checksums[: len(classes)], return_index=True)[1]
    if _has_copies(inputs, checksums) or _has_near_copies(inputs, layers[0], distinct):
        found = "Many are repeats or near copies of others, as after augmentation. Keep one of each"
    elif _is_series(layers, classes, class_counts / class_counts.sum()):
        found = (
            "Each resembles the one before, as in a time series or a video. Keep only inputs that "
            "lie far apart, both here and in the batches that you check"
        )
    else:
        return
    raise InputError(
        f"The clean inputs in {inputs.source} are not independent, so clean batches would raise "
        f"false alarms. {found}. If they are independent draws after all, pass "
        f"`independent=True`."
    )
