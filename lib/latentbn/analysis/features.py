"""Fit and read latent features, each input passing through the model once."""

from collections.abc import Sequence

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs
from latentbn.method.extraction import Extractor, LinearExtractor
from latentbn.models.protocol import Model, Probe
from latentbn.models.tap import Tap

MAX_NEURONS = 200_000
ACTIVATION_BUDGET_BYTES = 1_600_000_000


def fitting_rows(
    probes: Sequence[Probe], n_inputs: int, extra_width: int, rng: np.random.Generator
) -> np.ndarray | None:
    """None if all inputs' activations fit in the memory budget, else a sample that does."""
    width = sum(probe.layer.width(probe.pooling) for probe in probes)
    if width > MAX_NEURONS:
        remedy = "narrower layers" if probes[0].pooling else 'pooling="mean" (--pooling mean)'
        raise InputError(
            f"The layers {', '.join(dict.fromkeys(probe.layer.name for probe in probes))} have "
            f"{width:,} neurons, over the limit of {MAX_NEURONS:,}. Use {remedy}."
        )
    most = ACTIVATION_BUDGET_BYTES // (4 * (width + extra_width))
    return None if n_inputs <= most else np.sort(rng.choice(n_inputs, most, replace=False))


class FeatureReader:
    """Applies an extractor to each probe. Linear ones run inside the model's graph."""

    def __init__(
        self,
        model: Model,
        shape: tuple[int, ...],
        probes: Sequence[Probe],
        extractors: Sequence[Extractor],
    ) -> None:
        self.extractors = extractors
        projected = [
            Probe(probe.layer, probe.pooling, e.matrix if isinstance(e, LinearExtractor) else None)
            for probe, e in zip(probes, extractors, strict=True)
        ]
        self.tap = Tap(model, shape, projected)

    def read(self, inputs: Inputs, index: np.ndarray | None = None) -> np.ndarray:
        """The features of all extractors side by side, a row per input."""
        numbers = inputs.numbers(slice(None) if index is None else index)
        if inputs.recording and inputs.recording.has(self, numbers):
            return inputs.recording.get(self, numbers)
        batches = [
            np.hstack(
                [
                    reading + e.offset if isinstance(e, LinearExtractor) else e.transform(reading)
                    for e, reading in zip(self.extractors, readings, strict=True)
                ]
            )
            for readings in self.tap.batches(inputs, index)
        ]
        return self.remember(inputs, index, np.vstack(batches))

    def remember(self, inputs: Inputs, index: np.ndarray | None, values: np.ndarray) -> np.ndarray:
        """Keep these features in the inputs' recording, if they have one, and return them."""
        if inputs.recording:
            numbers = inputs.numbers(slice(None) if index is None else index)
            inputs.recording.put(self, numbers, values)
        return values
