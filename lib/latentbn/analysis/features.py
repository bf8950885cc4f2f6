"""Read latent features from a model in one forward pass."""

import math
from collections.abc import Sequence

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs
from latentbn.method.extraction import Extractor, LinearExtractor
from latentbn.models.keras.backend import keras
from latentbn.models.keras.tracing import LayerInfo
from latentbn.models.tap import Probe, Tap, channel_axis

MAX_NEURONS = 200_000
ACTIVATION_BUDGET_BYTES = 1_600_000_000


def n_neurons(layer: LayerInfo, pooling: str | None) -> int:
    """The width of a layer as the extractor sees it."""
    if pooling == "mean" and len(layer.shape) > 1:
        return (0, *layer.shape)[channel_axis(layer.layer)]
    return math.prod(layer.shape)


def fitting_rows(
    layers: Sequence[LayerInfo],
    pooling: str | None,
    n_inputs: int,
    extra_width: int,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """None if all inputs' activations fit in the memory budget, else a sample that does."""
    width = sum(n_neurons(layer, pooling) for layer in layers)
    if width > MAX_NEURONS:
        remedy = 'pooling="mean" (--pooling mean)' if pooling is None else "narrower layers"
        raise InputError(
            f"The layers {', '.join(layer.name for layer in layers)} have {width:,} neurons, "
            f"over the limit of {MAX_NEURONS:,}. Use {remedy}."
        )
    most = ACTIVATION_BUDGET_BYTES // (4 * (width + extra_width))
    return None if n_inputs <= most else np.sort(rng.choice(n_inputs, most, replace=False))


class FeatureReader:
    """Applies (layer name, extractor) pairs. Linear ones run inside the model's graph."""

    def __init__(
        self,
        model: keras.Model,
        shape: tuple[int, ...],
        extractors: Sequence[tuple[str, Extractor]],
        pooling: str | None = None,
    ) -> None:
        self.extractors = [extractor for _, extractor in extractors]
        probes = [
            Probe(layer, pooling, e.matrix if isinstance(e, LinearExtractor) else None)
            for layer, e in extractors
        ]
        self.tap = Tap(model, shape, probes)

    def read(self, inputs: Inputs, index: np.ndarray | None = None) -> np.ndarray:
        """The features of all extractors side by side, a row per input."""
        batches = [
            np.hstack(
                [
                    reading + e.offset if isinstance(e, LinearExtractor) else e.transform(reading)
                    for e, reading in zip(self.extractors, readings, strict=True)
                ]
            )
            for readings in self.tap.batches(inputs, index)
        ]
        return np.vstack(batches)
