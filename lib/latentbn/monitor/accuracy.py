"""Estimate a model's accuracy on a batch from its logits, and from any labels that have arrived.

A prediction counts as right if its confidence passes a threshold, and otherwise as a guess. The
threshold makes that count right on the calibration inputs (Garg et al., 2022). A class with more
sure predictions than it had there is either more common now, or is attracting other classes' inputs
(as Lu et al., 2023, assume). The *pull* tells which: how far the logits have moved from what is
usual for each input's predicted class, above all towards the classes that grew. Notebook 15 builds
and measures this.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from latentbn.errors import InputError
from latentbn.storage import Arrays

LEVEL = 0.9
MIN_LABELS = 10
_ARRAYS = ("counts", "sure_counts", "means")
MIN_STANDARDISED = 5  # With fewer classes, an input's own spread of logits says too little.
# Logits that vary by this little, beside the usual spread, no longer follow their inputs.
STUCK_SPREAD, MIN_STUCK = 0.05, 10
# These were chosen on the design shifts of notebook 15.
PULL_RAMP = (1.0, 1.4)  # Between these, a growing part of the surplus counts as errors.
PULL_DOUBT = 0.2
BELOW, ABOVE = 0.8, 0.2  # The range reaches this share of the estimated loss either way.
MIX_DOUBT = 0.5  # of the usual error rate, since the threshold suits some classes less well


@dataclass(frozen=True)
class Estimate:
    """A batch's accuracy from 0 to 1, in a range that should hold it nine times in ten.

    With `n_labels` above 0, the range is an exact interval if those rows are a random sample.
    """

    value: float
    low: float
    high: float
    n_labels: int = 0


def _standardised(logits: np.ndarray) -> np.ndarray:
    """A faint input shrinks all its logits alike, which changes no prediction."""
    centred = logits - logits.mean(axis=1, keepdims=True, dtype=float)
    if logits.shape[1] < MIN_STANDARDISED:
        return centred
    return centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class AccuracyModel:
    """What the calibration inputs say about how right predictions look."""

    accuracy: float
    n_labels: int
    threshold: float  # A prediction is sure if its standardised logit is at least this.
    counts: np.ndarray  # per class: the predictions
    sure_counts: np.ndarray  # those that pass the threshold
    means: np.ndarray  # (predicted class, logit)
    spread: float  # of the logits around those means

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray) -> "AccuracyModel":
        """A label of -1 has not arrived."""
        scores, known, n_classes = _standardised(logits), labels >= 0, logits.shape[1]
        if known.sum() < MIN_LABELS:
            raise InputError(
                f"Only {known.sum()} calibration inputs have a label. Give at least {MIN_LABELS}, "
                "and hundreds if you can."
            )
        if not known.all() and n_classes == 2 and labels[known].all():
            raise InputError("The labels are all -1 or 1, and -1 means unknown. Use 0 and 1.")
        predicted, tops = scores.argmax(axis=1), scores.max(axis=1)
        accuracy = float(np.mean(predicted[known] == labels[known]))
        threshold = float(np.quantile(tops, min((1 - accuracy) / (1 - 1 / n_classes), 1)))
        counts = np.bincount(predicted, minlength=n_classes)
        sure = np.bincount(predicted[tops >= threshold], minlength=n_classes)
        means = np.zeros((n_classes, n_classes))
        np.add.at(means, predicted, scores / counts[predicted, None])
        spread = float(np.std(scores - means[predicted])) or 1.0
        return cls(accuracy, int(known.sum()), threshold, counts, sure, means, spread)

    def stored(self, arrays: Arrays) -> dict[str, Any]:
        """Add the arrays to `arrays`, and return the rest as JSON values."""
        arrays |= {f"accuracy_{name}": getattr(self, name) for name in _ARRAYS}
        return {name: value for name, value in vars(self).items() if name not in _ARRAYS}

    @classmethod
    def restored(cls, entry: dict[str, Any], arrays: Arrays) -> "AccuracyModel":
        """The inverse of `stored`."""
        parts: dict[str, Any] = {name: arrays[f"accuracy_{name}"] for name in _ARRAYS}
        return cls(**entry, **parts)

    def evidence(self, logits: np.ndarray) -> tuple[float, float, float]:
        """The share of sure predictions, the share that is surplus to their classes, the pull."""
        scores, n, m = _standardised(logits), len(logits), self.counts.sum()
        predicted, n_classes = scores.argmax(axis=1), logits.shape[1]
        sure = np.bincount(predicted[scores.max(axis=1) >= self.threshold], None, n_classes) / n
        usual = (self.sure_counts + 0.5) / (m + 1)
        room = usual + np.sqrt(usual * (1 - usual) * (1 / n + 1 / m))
        shares = np.bincount(predicted, minlength=n_classes) / n
        grown, risen = shares - self.counts / m, scores.mean(axis=0) - shares @ self.means
        towards = risen @ grown / (np.abs(grown).sum() / 2 or 1)
        pull = (towards + np.sqrt(np.mean(risen**2))) / self.spread
        commonest = scores[predicted == shares.argmax()]
        varies = stats.median_abs_deviation(commonest).mean() / self.spread
        if len(commonest) >= MIN_STUCK and varies < STUCK_SPREAD:
            pull = max(pull, np.mean(PULL_RAMP))  # A dead camera looks like one class: doubt it.
        return float(sure.sum()), float(np.maximum(sure - room, 0).sum()), float(pull)

    def estimate(self, logits: np.ndarray) -> Estimate:
        """Without labels. The range widens with the loss, and where the pull is ambiguous."""
        sure, surplus, pull = self.evidence(logits)
        pulls = pull + PULL_DOUBT * np.array([0, 1, -1])
        guessed = (1 - sure) / logits.shape[1]
        value, low, high = sure + guessed - surplus * np.interp(pulls, PULL_RAMP, (0, 1))
        n, loss = len(logits), max(self.accuracy - value, 0)
        share = (value * n + 2) / (n + 4)  # never 0 or 1, where the error would seem to vanish
        chance = stats.norm.isf((1 - LEVEL) / 2) * np.sqrt(
            share * (1 - share) * (1 / n + 1 / self.n_labels)
        )
        either_way = chance + MIX_DOUBT * surplus * (1 - self.accuracy)
        low, high = low - either_way - BELOW * loss, high + either_way + ABOVE * loss
        return Estimate(float(value), float(max(low, 0)), float(min(high, 1)))


def with_labels(guess: Estimate | None, predicted: np.ndarray, labels: np.ndarray) -> Estimate:
    """Bring in the labels that are not -1. The interval rests on them alone, so it is exact.

    It holds every accuracy of the batch under which the labelled rows are not in either 5% tail of
    the hypergeometric law. The `guess` steadies the value, unless the labels rule it out.
    """
    n, m, right = len(labels), int(np.sum(labels >= 0)), int(np.sum(labels == predicted))
    tail, totals = (1 - LEVEL) / 2, range(n + 1)
    low = bisect_left(totals, True, key=lambda k: stats.hypergeom.sf(right - 1, n, k, m) > tail)
    end = bisect_left(totals, True, key=lambda k: stats.hypergeom.cdf(right, n, k, m) <= tail)
    rate, least, most = right / m, low / n, (end - 1) / n
    if guess and least <= guess.value <= most and least < most:
        own, other = (most - least) ** 2, (guess.high - guess.low) ** 2
        rate = (other * rate + own * guess.value) / (own + other)
    return Estimate(float(np.clip(rate, least, most)), least, most, m)
