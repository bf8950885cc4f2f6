"""A Bayesian network in which the model's decision D is the one parent of every feature F_j.

    P(D = c | f) is proportional to P(D = c) * product over j of P(F_j = f_j | D = c)
    importance(j, c) = I(F_j; [D = c]) / H([D = c])

The importance is the share of the uncertainty about "class c or not" that feature j removes.
As a child of the features, D would need a table row for every combination of their intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from latentbn.paper.intervals import fit_cuts
from latentbn.paper.network import pgmpy_network

DECISION = "decision"
BALANCING_POINTS, SMALLEST_CLASS = 2_001, 20


def balanced_cuts(
    values: np.ndarray, classes: np.ndarray, n_intervals: int, strategy: str
) -> np.ndarray:
    """`fit_cuts` as if all classes were equally common, so that a rare one gets intervals too."""
    order = np.argsort(values)
    mass = np.cumsum(1 / np.maximum(np.bincount(classes), SMALLEST_CLASS)[classes[order]])
    points = np.interp(np.linspace(0, mass[-1], BALANCING_POINTS), mass, values[order])
    return fit_cuts(points, n_intervals, strategy, extended=False)


def _entropy(distributions: np.ndarray) -> np.ndarray:
    return entr(distributions).sum(axis=-1)


@dataclass(frozen=True)
class DecisionTables:
    """Per feature, the (classes, intervals) counts. `smoothing` is added to each.

    >>> tables = DecisionTables([np.array([[2, 1], [0, 1]])])
    >>> tables.posterior(np.array([[1]])).round(2).tolist()
    [[0.5, 0.5]]
    """

    counts: list[np.ndarray]
    smoothing: float = 0.0

    @classmethod
    def count(
        cls,
        codes: np.ndarray,
        classes: np.ndarray,
        sizes: Sequence[int],
        n_classes: int,
        smoothing: float = 0.0,
    ) -> "DecisionTables":
        """The tables of (inputs, features) interval numbers and the inputs' classes."""
        counts = [
            np.bincount(classes * size + column, minlength=n_classes * size).reshape(-1, size)
            for column, size in zip(codes.T, sizes, strict=True)
        ]
        return cls(counts, smoothing)

    def recounted(self, codes: np.ndarray, classes: np.ndarray) -> "DecisionTables":
        """Tables of the same shape, counted on other inputs."""
        return self.count(codes, classes, self.sizes, len(self.prior), self.smoothing)

    @property
    def sizes(self) -> list[int]:
        """The number of intervals of each feature."""
        return [table.shape[1] for table in self.counts]

    @cached_property
    def prior(self) -> np.ndarray:
        """P(D). It is 0 for a class that was never predicted."""
        return self.counts[0].sum(axis=1) / self.counts[0].sum()

    @cached_property
    def conditionals(self) -> list[np.ndarray]:
        """P(F_j | D) per feature. A class that was never predicted has a uniform row."""
        padded = [table + self.smoothing + (self.prior == 0)[:, None] for table in self.counts]
        return [table / table.sum(axis=1, keepdims=True) for table in padded]

    def log_joint(self, codes: np.ndarray) -> np.ndarray:
        """The (inputs, classes) values of ln P(D = c, F = f)."""
        with np.errstate(divide="ignore"):
            total = np.tile(np.log(self.prior), (len(codes), 1))
            for table, column in zip(self.conditionals, codes.T, strict=True):
                total += np.log(table.T, order="C")[column]
        return total

    def posterior(self, codes: np.ndarray) -> np.ndarray:
        """The (inputs, classes) values of P(D | F)."""
        return softmax(self.log_joint(codes), axis=1)

    def importance(self) -> np.ndarray:
        """(features, classes) shares from 0 to 1; 0 for a class predicted never or always."""
        prior, others = self.prior, np.maximum(1 - self.prior, 1e-300)
        uncertainty, bits = entr(prior) + entr(1 - prior), []
        for table in self.conditionals:
            marginal = prior @ table
            rest = np.clip((marginal - prior[:, None] * table) / others[:, None], 0, 1)
            bits.append(_entropy(marginal) - prior * _entropy(table) - others * _entropy(rest))
        shares = np.divide(bits, uncertainty, out=np.zeros_like(bits), where=uncertainty > 0)
        return shares.clip(0, 1)

    def information(self) -> np.ndarray:
        """I(F_j; D) / H(D) per feature: its importance for the decision as a whole."""
        bits = [_entropy(self.prior @ t) - self.prior @ _entropy(t) for t in self.conditionals]
        return np.clip(np.array(bits) / (_entropy(self.prior) or np.inf), 0, 1)

    def to_pgmpy(self, names: Sequence[str]) -> Any:
        """A pgmpy network with the node `decision`, and a child for each of `names`."""
        children = zip(names, self.conditionals, strict=True)
        tables = {name: (table, {DECISION: len(self.prior)}) for name, table in children}
        return pgmpy_network({DECISION: (self.prior[None], {}), **tables})


def importance_interval(
    tables: DecisionTables,
    codes: np.ndarray,
    classes: np.ndarray,
    repeats: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The (2, features, classes) ends of a 95% interval for the importance among all such inputs.

    Counted information is too high on average, and a resample's is higher again by about as much.
    So the centre is the count less that excess, and the resamples' spread gives the width. No
    resample shows an exception that the inputs lack, so the lower end also allows for one per
    class. Smoothing has a bias of its own and is left out, but the interval holds its result too.
    """
    plain = DecisionTables(tables.counts).recounted(codes, classes)
    samples = (rng.integers(len(codes), size=len(codes)) for _ in range(repeats))
    draws = np.array([plain.recounted(codes[s], classes[s]).importance() for s in samples])
    centre, half = 2 * plain.importance() - draws.mean(axis=0), 1.96 * draws.std(axis=0, ddof=1)
    exceptions = [np.outer(plain.prior > 0, it.sum(axis=0)) / len(codes) for it in plain.counts]
    blurred = DecisionTables([a + b / 2 for a, b in zip(plain.counts, exceptions, strict=True)])
    low = centre - np.hypot(half, 2 * np.maximum(plain.importance() - blurred.importance(), 0))
    shown = tables.recounted(codes, classes).importance()
    return np.clip([np.minimum(low, shown), np.maximum(centre + half, shown)], 0, 1)
