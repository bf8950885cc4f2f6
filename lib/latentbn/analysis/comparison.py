"""Compare a batch with the calibration inputs, node by node."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from latentbn.analysis.two_sample import effect_size, share_p_values, split_p_values
from latentbn.analysis.views import MAX_DIRECTIONS, OUTPUT, View
from latentbn.models.protocol import Layer

# The smaller sample limits the power, so a larger batch would add little but time.
MAX_REFERENCE_INPUTS, MAX_TESTED_INPUTS = 2_000, 5_000
MARGIN, CLASSES, SCORE = (OUTPUT, "margin"), (OUTPUT, "classes"), ("(all)", "score")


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


def compare_nodes(batch: Readings, reference: Readings, layers: Sequence[str]) -> pd.DataFrame:
    """The table `Comparison.nodes`."""
    pool, size = Readings.joined([batch, reference]), len(batch)
    tested = tested_rows(pool)
    plain = [
        *pool.residuals,
        pool.margins[:, None],
        _indicators(pool.classes),
        pool.scores[:, None],
    ]
    names = [*((layer, "activations") for layer in layers), MARGIN, CLASSES, SCORE]
    directions = [
        ("higher" if rows[:size].mean() > rows.mean() else "lower") * (name in (MARGIN, SCORE))
        for name, rows in zip(names, tested, strict=True)
    ]
    columns = {
        "effect": [effect_size(rows, size) for rows in plain],
        "direction": directions,
        "p_value": split_p_values(tested, size),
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
