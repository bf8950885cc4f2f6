"""The nodes whose surprises add up to one input's score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from latentbn.analysis.surprise import ClassGaussians, logit_margin
from latentbn.analysis.views import LOGITS, OUTPUT, Pooled, View
from latentbn.models.protocol import Layer

# Bits that a node may have before it adds to the score. Clean inputs often have a few, which would
# drown the other nodes' signal. Notebook 11 shows how they were chosen.
LOG_ALLOWANCE, LOW_MARGIN_ALLOWANCE, LOGITS_ALLOWANCE = 1, 2, 3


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
