"""A model's accuracy on a batch: a guess from its logits, and a range from any labels.

**The guess.** A prediction counts as right if its confidence passes a threshold, and otherwise as a
guess. The threshold makes that count right on the calibration inputs (Garg et al., 2022). A class
with more sure predictions than it had there is either more common now, or is attracting other
classes' inputs (as Lu et al., 2023, assume). The *pull* tells which: how far the logits have moved
from what is usual for each input's predicted class, above all towards the classes that grew.

**The range.** Let L(k) be the chance of the labels seen, if k of the batch's predictions are right.
The labels rule out "k or fewer" once a fixed average of L over larger counts is 20 times L(k). If k
or fewer are right, that ratio is a supermartingale, so it ever reaches 20 at most one time in 20
(Ville's inequality), however often one looks. Notebook 15 builds and measures this.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from latentbn.errors import InputError
from latentbn.inputs.labels import MIN_LABELS
from latentbn.storage import Arrays

RISK = 0.05  # that a range misses on one given side
USUAL_LIMIT = 0.1  # the loss of accuracy that matters, where the user names none
MOST_GAPS = 0.1  # the share of a random sample that may lack its label
_ARRAYS = ("counts", "sure_counts", "means")
MIN_STANDARDISED = 5  # With fewer classes, an input's own spread of logits says too little.
PULL_RAMP = (1.0, 1.4)  # Between these, a growing part of the surplus counts as errors.


@dataclass(frozen=True)
class Estimate:
    """A batch's accuracy from 0 to 1, in a range that should hold it nine times in ten.

    With `n_labels` above 0, all three rest on the labels. Without any, `value` is a hopeful guess.
    """

    value: float
    low: float
    high: float
    n_labels: int = 0

    def shifted(self) -> "Estimate":
        """For inputs that have shifted: nothing but labels bounds their accuracy."""
        return self if self.n_labels else Estimate(self.value, 0.0, 1.0)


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

    def estimate(self, logits: np.ndarray) -> Estimate:
        """The guess. Its range allows for chance alone, so the inputs must not have shifted."""
        scores, n, m = _standardised(logits), len(logits), self.counts.sum()
        predicted, n_classes = scores.argmax(axis=1), logits.shape[1]
        sure = np.bincount(predicted[scores.max(axis=1) >= self.threshold], None, n_classes) / n
        usual = (self.sure_counts + 0.5) / (m + 1)
        surplus = np.maximum(sure - usual - np.sqrt(usual * (1 - usual) * (1 / n + 1 / m)), 0).sum()
        shares = np.bincount(predicted, minlength=n_classes) / n
        grown, risen = shares - self.counts / m, scores.mean(axis=0) - shares @ self.means
        towards = risen @ grown / (np.abs(grown).sum() / 2 or 1)
        pull = (towards + np.sqrt(np.mean(risen**2))) / self.spread
        hopeful = sure.sum() + (1 - sure.sum()) / n_classes
        value = hopeful - surplus * np.interp(pull, PULL_RAMP, (0, 1))
        share = (value * n + 2) / (n + 4)  # never 0 or 1, where the error would seem to vanish
        # Both the guess and the truth vary from batch to batch.
        chance = stats.norm.isf(RISK) * np.sqrt(share * (1 - share) * (2 / n + 1 / self.n_labels))
        return Estimate(float(value), float(max(value - chance, 0)), float(min(value + chance, 1)))


def fewest_right(right: int, drawn: int, total: int, limit: float = USUAL_LIMIT) -> int:
    """The fewest of `total` that can be right, if `right` of `drawn` random ones are.

    The larger counts are weighted by a triangle that peaks `limit` higher, so a batch that has lost
    nothing is cleared soonest.
    """
    counts, reach = np.arange(right, total - (drawn - right) + 1), max(limit * total, 1)
    chances = special.softmax(stats.hypergeom.logpmf(right, total, counts, drawn))
    weights = reach - np.abs(np.arange(1, 2 * reach) - reach)

    def is_possible(place: int) -> bool:
        possible = weights[: total - counts[place]]
        larger = chances[place + 1 :][: len(possible)]
        return RISK * (larger @ possible[: len(larger)]) < chances[place] * possible.sum()

    return right + bisect_left(range(chances.argmax()), True, key=is_possible)


def sample_sizes(known: np.ndarray) -> tuple[int, int]:
    """How many rows from the top have their label: all of them, and all but a few."""
    mostly = known & (np.cumsum(~known) <= MOST_GAPS * np.arange(1, len(known) + 1))
    return int(np.argmin([*known, False])), int(np.max(np.flatnonzero(mostly), initial=-1) + 1)


def with_labels(predicted: np.ndarray, labels: np.ndarray, limit: float = USUAL_LIMIT) -> Estimate:
    """The estimate for rows in a random order, of which some have a label other than -1.

    Only the rows from the top are a random sample, and a gap among them counts against either end
    of the range. Labels further down may have been chosen, so each counts for its own row alone.
    """
    known, right, total = labels >= 0, labels == predicted, len(labels)
    wrong, sizes, ends = known & ~right, set(sample_sizes(known)), []
    for hits, misses, reach in (right, wrong, limit), (wrong, right, max(limit, USUAL_LIMIT)):
        fewest = max(fewest_right(hits[:size].sum(), size, total, reach) for size in sizes)
        ends.append(np.clip(fewest, hits.sum(), total - misses.sum()))
    low, high = sorted((ends[0] / total, (total - ends[1]) / total))
    value = np.clip(right.sum() / known.sum(), low, high)
    return Estimate(float(value), float(low), float(high), int(known.sum()))
