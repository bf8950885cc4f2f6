"""Compare a batch with the calibration inputs, node by node, by a test that holds at any size.

    T = |sum of the batch's rows - its share of the sum of all rows|^2

If both samples are drawn alike, the split that was observed is as likely as any other split of the
pooled rows, so the share of splits with as large a T is a p-value. Several nodes are joined by each
split's best node (Westfall and Young, 1993).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from latentbn.models.protocol import Layer
from latentbn.monitor.nodes import MAX_DIRECTIONS, OUTPUT, View

N_SPLITS = 2_000
ROUNDING = 1e-4  # Statistics that differ by less than this share are tied.
DENSE_SHARE = 0.05
# The smaller sample limits the power, so a larger batch would add little but time.
MAX_REFERENCE_INPUTS, MAX_TESTED_INPUTS = 2_000, 5_000
MARGIN, CLASSES, SCORE = (OUTPUT, "margin"), (OUTPUT, "classes"), ("(all)", "score")


def count_splits(size: int, total: int) -> float:
    """The number of ways to take `size` rows from `total`."""
    return float(special.comb(total, size))


@lru_cache(maxsize=1)
def _splits(size: int, total: int, n_splits: int) -> sparse.csr_array | np.ndarray:
    """A row of zeros and ones per split: all of them if they are few. The observed one is first."""
    if size == 1 or count_splits(size, total) <= n_splits:
        members = np.array(list(combinations(range(total), size)))
    else:
        rng = np.random.default_rng(0)
        drawn = (rng.choice(total, size, replace=False, shuffle=False) for _ in range(n_splits - 1))
        members = np.array([np.arange(size), *drawn])
    starts = np.arange(0, members.size + 1, size)
    entries = np.ones(members.size, np.float32), members.ravel(), starts
    matrix = sparse.csr_array(entries, (len(members), total))
    return matrix.toarray() if size > DENSE_SHARE * total else matrix


def split_moments(centred: np.ndarray, size: int) -> tuple[float, float]:
    """The exact mean and variance of T over all splits of at least four rows."""
    rows, total = centred.astype(float), len(centred)
    lengths = np.square(rows).sum(axis=1)
    trace, own = lengths.sum(), np.square(lengths).sum()
    cross = np.square(rows.T @ rows).sum() - own
    # The chance that 1, 2, 3 or 4 given rows all fall in the batch.
    one, two, three, four = (math.perm(size, k) / math.perm(total, k) for k in range(1, 5))
    mean = (one - two) * trace
    square = (
        one * own
        + two * (trace**2 - 5 * own + 2 * cross)
        + three * (8 * own - 4 * cross - 2 * trace**2)
        + four * (trace**2 + 2 * cross - 4 * own)
    )
    return mean, max(square - mean**2, 0)


def _tail_bound(centred: np.ndarray, size: int, observed: float) -> float:
    """Cantelli's bound on the share of all splits that reach the observed T."""
    mean, variance = split_moments(centred, size)
    return variance / (variance + (observed - mean) ** 2) if observed > mean else 1.0


def split_p_values(
    nodes: Sequence[np.ndarray], size: int, n_splits: int = N_SPLITS, bound_tail: bool = True
) -> np.ndarray:
    """Each node's p-value, corrected for their number, so that the least is the overall one.

    A node is an (inputs, columns) array whose first `size` rows are the batch. Where no drawn split
    reaches the observed one, `bound_tail` lets a proven bound take the p-value below 1 / n_splits.
    """
    total = len(nodes[0])
    if size > total - size:  # T is the same for either side.
        nodes, size = [rows[::-1] for rows in nodes], total - size
    splits = _splits(size, total, n_splits)
    centred = [np.asarray(rows - rows.mean(axis=0), np.float32) for rows in nodes]
    values = np.array([np.square(splits @ rows).sum(axis=1) for rows in centred], float)
    # More is more extreme: fewer splits reach it, or as few and it stands further out.
    reaching = [len(t) - np.searchsorted(np.sort(t), t * (1 - ROUNDING)) for t in values]
    spread = values.std(axis=1, keepdims=True) + 1e-30
    standing = (values - values.mean(axis=1, keepdims=True)) / spread
    extremity = standing / (4 * math.sqrt(values.shape[1])) - np.array(reaching)
    p_values = np.mean(extremity.max(axis=0) >= extremity[:, :1] - ROUNDING / 100, axis=1)
    if bound_tail and size > 1 and count_splits(size, total) > n_splits:
        for node in np.flatnonzero(p_values == 1 / n_splits):
            bound = len(nodes) * _tail_bound(centred[node], size, values[node, 0])
            p_values[node] = min(p_values[node], bound)
    return np.maximum(p_values, 1 / count_splits(size, total))


def effect_size(rows: np.ndarray, size: int) -> float:
    """How far the mean of the first `size` rows is from the others', in the others' deviations.

    The distance that chance alone gives on average is taken off, so it does not grow with width.
    """
    batch, others = rows[:size], rows[size:]
    variance = others.var(axis=0, dtype=float).sum() or rows.var(axis=0, dtype=float).sum()
    gap = np.square(batch.mean(axis=0, dtype=float) - others.mean(axis=0, dtype=float)).sum()
    excess = gap - variance * (1 / size + 1 / len(others))
    return math.sqrt(excess * rows.shape[1] / variance) if excess > 0 and variance else 0.0


def share_p_values(
    before: np.ndarray, n_before: int, after: np.ndarray, n_after: int
) -> np.ndarray:
    """The central exact test of each pair of counts, times their number.

    It doubles the smaller of Fisher's two one-sided p-values. SciPy's two-sided test sums the
    unlikelier tables instead, and can differ.
    """
    law = n_before + n_after, before + after, n_after
    tail = np.minimum(stats.hypergeom.cdf(after, *law), stats.hypergeom.sf(after - 1, *law))
    return np.minimum(2 * tail * len(tail), 1)


@dataclass(frozen=True)
class Comparison:
    """The result of `Monitor.compare`. A small `p_value` is evidence of a shift.

    `nodes` has each node's `effect` in standard deviations, its `p_value`, corrected for the
    number of nodes, and for the margin and the score a `direction`. `classes` has each predicted
    class's share of the `calibration` inputs and of the `batch`, and a corrected `p_value`.
    """

    p_value: float
    nodes: pd.DataFrame
    classes: pd.DataFrame
    n_inputs: int


@dataclass(frozen=True)
class Readings:
    """What is compared of some inputs. `readings[rows]` takes some of them."""

    margins: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    residuals: Sequence[np.ndarray]  # per layer

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Readings":
        residuals = [layer[rows] for layer in self.residuals]
        return Readings(self.margins[rows], self.classes[rows], self.scores[rows], residuals)

    @classmethod
    def joined(cls, parts: Sequence["Readings"]) -> "Readings":
        """The parts' inputs, one after the other."""
        columns = zip(*([p.margins, p.classes, p.scores, *p.residuals] for p in parts), strict=True)
        margins, classes, scores, *residuals = map(np.concatenate, columns)
        return cls(margins, classes, scores, residuals)


def compared_view(layer: Layer) -> View:
    """Logarithms show a change in a quiet channel, which the means alone would hide."""
    return View(layer.name, ("mean", "log mean", "log rms") if layer.space else ("root mean",))


def _indicators(classes: np.ndarray) -> np.ndarray:
    """A column for each of the most frequent classes. The last of two would repeat the first."""
    counts = np.bincount(classes)
    present = np.count_nonzero(counts)
    kept = np.argsort(-counts, kind="stable")[: 1 if present == 2 else min(present, MAX_DIRECTIONS)]
    return (classes[:, None] == kept).astype(np.float32)


def tested_rows(pool: Readings) -> list[np.ndarray]:
    """Each node's rows: the layers, the margin, the classes and the score.

    Directions and ranks stand in for sizes, so that one wild calibration input hides no shift.
    Nothing here may depend on which rows are the batch.
    """
    lengths = (np.sqrt(np.einsum("ij,ij->i", rows, rows)) for rows in pool.residuals)
    layers = [r / np.maximum(n, 1)[:, None] for r, n in zip(pool.residuals, lengths, strict=True)]
    margins = special.ndtri(stats.rankdata(pool.margins) / (len(pool) + 1))
    evidence = -np.log(stats.rankdata(-pool.scores, "max") / (len(pool) + 1))
    classes = _indicators(pool.classes)
    return [*layers, margins[:, None], classes / np.sqrt(classes.mean(axis=0)), evidence[:, None]]


def compare_nodes(
    batch: Readings, reference: Readings, layers: Sequence[str], n_splits: int = N_SPLITS
) -> pd.DataFrame:
    """The table `Comparison.nodes`."""
    pool, size = Readings.joined([batch, reference]), len(batch)
    tested = tested_rows(pool)
    outputs = pool.margins[:, None], _indicators(pool.classes), pool.scores[:, None]
    plain = [*pool.residuals, *outputs]
    names = [*((layer, "activations") for layer in layers), MARGIN, CLASSES, SCORE]
    ways = ("higher" if rows[:size].mean() > rows.mean() else "lower" for rows in tested)
    directions = [it if n in (MARGIN, SCORE) else "" for n, it in zip(names, ways, strict=True)]
    columns = {
        "effect": [effect_size(rows, size) for rows in plain],
        "direction": directions,
        "p_value": split_p_values(tested, size, n_splits),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(names, names=["layer", "node"]))


def compare_classes(before: np.ndarray, after: np.ndarray) -> pd.DataFrame:
    """The table `Comparison.classes`, from each class's counts."""
    columns = {
        "calibration": before / before.sum(),
        "batch": after / after.sum(),
        "p_value": share_p_values(before, before.sum(), after, after.sum()),
    }
    return pd.DataFrame(columns).rename_axis("class")
