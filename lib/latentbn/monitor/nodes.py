"""What the monitor measures of each layer, and how those nodes add up to one input's score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import StandardScaler
from sklearn.utils.extmath import randomized_svd

from latentbn.models.protocol import Layer
from latentbn.monitor.surprise import MAX_EXACT_WIDTH, ClassGaussians, logit_margin
from latentbn.storage import Arrays

OUTPUT = "(output)"
LOGITS = OUTPUT, None
# (layer, pooling) -> (inputs, channels), with the logits under LOGITS
Pooled = Mapping[tuple[str, str | None], np.ndarray]
MAX_DIRECTIONS = 200
MAX_ROWS, MAX_VALUES = 10_000, 1 << 25
KNEE_SHARE = 0.01  # of the layer's mean, added before a logarithm so that zeros stay finite
# Bits that a node may have before it adds to the score. Clean inputs often have a few, which would
# drown the other nodes' signal. Notebook 14 shows how they were chosen.
LOG_ALLOWANCE, LOW_MARGIN_ALLOWANCE, LOGITS_ALLOWANCE = 1, 2, 3


@dataclass(frozen=True)
class View:
    """A term is "mean", "root mean", "log mean", "log rms" or, for the output, "logits".

    Roots and logarithms keep the sign, so that they suit any layer.
    """

    layer: str
    terms: tuple[str, ...]
    gaussians: Any = None  # ClassGaussians, once fitted
    knee: float = 1.0

    def _term(self, term: str, pooled: Pooled) -> np.ndarray:
        if term == "logits":
            return pooled[LOGITS]
        scale, _, pooling = term.rpartition(" ")
        rows = pooled[self.layer, pooling]
        if not scale:
            return rows
        size = np.abs(rows)
        return np.sign(rows) * (np.sqrt(size) if scale == "root" else np.log1p(size / self.knee))

    def _rows(self, pooled: Pooled) -> np.ndarray:
        return np.hstack([self._term(term, pooled) for term in self.terms])

    def fitted(self, pooled: Pooled, rows: np.ndarray) -> "View":
        """This view, fitted on the first of `rows` and cut to the directions that vary most."""
        own = {key: values for key, values in pooled.items() if key[0] in (self.layer, OUTPUT)}
        rows = rows[: min(MAX_ROWS, MAX_VALUES // sum(a.shape[1] for a in own.values()))]
        sample = {key: values[rows] for key, values in own.items()}
        typical = np.abs(sample.get((self.layer, "mean"), 0)).mean()
        view = replace(self, knee=KNEE_SHARE * float(typical) or 1.0)
        values, logits, basis = view._rows(sample), sample[LOGITS], None
        if values.shape[1] > MAX_EXACT_WIDTH:
            scaler = StandardScaler()
            axes = randomized_svd(
                scaler.fit_transform(values), MAX_DIRECTIONS, n_iter=2, random_state=0
            )[2]
            basis = (axes / scaler.scale_).T.astype(np.float32)
            values = values @ basis
        full = ClassGaussians.fit(values, logits.argmax(axis=1), logits.shape[1])
        whitening, means = (a[:, -MAX_DIRECTIONS:].copy() for a in (full.whitening, full.means))
        whitening = whitening if basis is None else basis @ whitening
        return replace(view, gaussians=ClassGaussians(whitening, means))

    def residuals(self, pooled: Pooled) -> np.ndarray:
        """Each input's whitened difference from the mean of its predicted class."""
        means = self.gaussians.means[pooled[LOGITS].argmax(axis=1)]
        return self._rows(pooled) @ self.gaussians.whitening - means

    def stored(self, name: str, arrays: Arrays) -> dict[str, Any]:
        """Add the arrays to `arrays` under `name`, and return the rest as JSON values."""
        arrays[f"{name}_whitening"] = self.gaussians.whitening
        arrays[f"{name}_means"] = self.gaussians.means
        return {"layer": self.layer, "terms": self.terms, "knee": self.knee, "arrays": name}

    @classmethod
    def restored(cls, entry: dict[str, Any], arrays: Arrays) -> "View":
        """The inverse of `stored`."""
        name = entry["arrays"]
        gaussians = ClassGaussians(arrays[f"{name}_whitening"], arrays[f"{name}_means"])
        return cls(entry["layer"], tuple(entry["terms"]), gaussians, entry["knee"])


@dataclass(frozen=True)
class Node:
    """A distance in `view`, or without one the "low margin" or "high margin"."""

    layer: str
    name: str
    allowance: float
    view: View | None = None

    def values(self, pooled: Pooled) -> np.ndarray:
        """One value per input; higher is more extreme."""
        if self.view:
            return np.linalg.norm(self.view.residuals(pooled).astype(np.float64), axis=1)
        return logit_margin(pooled[LOGITS]) * (-1 if self.name == "low margin" else 1)


def version_1_nodes(
    layers: Sequence[str], gaussians: Sequence[ClassGaussians], low_margin: float = 3
) -> list[Node]:
    """A distance per layer and the two margins. Files of format 1 depend on these numbers."""
    distances = [
        Node(layer, "distance", 8 if number else 0, View(layer, ("mean",), own))
        for number, (layer, own) in enumerate(zip(layers, gaussians, strict=True))
    ]
    return [*distances, Node(OUTPUT, "low margin", low_margin), Node(OUTPUT, "high margin", 8)]


def fit_nodes(
    layers: Sequence[Layer], gaussians: Sequence[ClassGaussians], pooled: Pooled, rows: np.ndarray
) -> list[Node]:
    """A new monitor's nodes: those of format 1, the first layer's logarithms and the logits."""
    first = layers[0]
    logarithms = View(first.name, ("log mean", "log rms") if first.space else ("log mean",))
    return [
        *version_1_nodes([layer.name for layer in layers], gaussians, LOW_MARGIN_ALLOWANCE),
        Node(first.name, "log distance", LOG_ALLOWANCE, logarithms.fitted(pooled, rows)),
        Node(OUTPUT, "distance", LOGITS_ALLOWANCE, View(OUTPUT, ("logits",)).fitted(pooled, rows)),
    ]


def excess(bits: ArrayLike, nodes: Sequence[Node]) -> np.ndarray:
    """The score of each row of surprises: what its nodes have beyond their allowances."""
    return np.maximum(np.asarray(bits) - [node.allowance for node in nodes], 0).sum(axis=1)
