"""Where in an input a feature comes from: integrated gradients (Sundararajan, Taly and Yan, 2017).

    a_i = (x_i - b_i) * integral from 0 to 1 of df/dx_i (b + t (x - b)) dt
    sum over i of a_i = f(x) - f(b)

for a baseline input b. The second line tells how exact the integral is, so steps are added until
it holds.

A token has no gradient, so it gets a gate g instead: its embedding e becomes m + g (e - m), where m
is the mean embedding. The same integral over the gates, from 0 to 1, gives one number per token.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import InputError, NoGradientError
from latentbn.inputs.arrays import Inputs, spans
from latentbn.inputs.parts import Packed
from latentbn.models.runnable import RunnableModel
from latentbn.models.tap import batch_size
from latentbn.models.trial import quoted
from latentbn.paper.extraction import LinearExtractor
from latentbn.paper.features import FeatureReader

# Each round has three times the midpoints of the one before, which are among its own.
STEPS = (12, 36, 108, 324, 972)
BACKWARD_MEMORY = 4  # A backward pass holds every layer's output, not just the widest.


def integrated_gradients(
    gradient: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    baseline: np.ndarray,
    differences: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The attributions of a batch, and how far each one's sum is from its f(x) - f(b)."""
    path, baseline = x - baseline, np.broadcast_to(baseline, x.shape)
    totals, attributions = np.zeros_like(path), np.zeros_like(path)
    gaps, rows = np.zeros(len(x)), np.arange(len(x))
    for steps in STEPS:
        for step in range(steps):
            if steps == STEPS[0] or step % 3 != 1:
                totals[rows] += gradient(baseline[rows] + (step + 0.5) / steps * path[rows])
        attributions[rows] = path[rows] * totals[rows] / steps
        sums = attributions[rows].reshape(len(rows), -1).sum(axis=1, dtype=float)
        gaps[rows] = np.abs(sums - differences[rows])
        rows = rows[gaps[rows] > tolerance]
        if not len(rows):
            break
    return attributions, gaps


def _differentiable(reader: FeatureReader) -> Any:
    if not isinstance(reader.tap.model, RunnableModel):
        raise NoGradientError
    if not isinstance(reader.extractors[0], LinearExtractor):
        raise InputError(
            "Kernel PCA features, and a transformer's, are not differentiated. Use "
            "extraction='pca', 'ica' or 'discriminant'."
        )
    return reader.tap


class FeatureGradients:
    """Values and input gradients of the features that `reader` reads, on arrays.

    It raises `InputError` unless the features of `example` have a gradient.
    """

    def __init__(self, reader: FeatureReader, example: Inputs) -> None:
        tap = _differentiable(reader)
        self.packing = example.packing
        self.reader, self.n_features = reader, sum(len(e.variance_share) for e in reader.extractors)
        try:
            self._differentiator = tap.model.differentiator(example.shape, tap.probes)
            self.batch_size = max(2, batch_size(self._differentiator) // BACKWARD_MEMORY)
            self.of_feature(example.take(slice(1)), 0)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # A model's own code can raise anything.
            raise InputError(
                f"The model cannot be differentiated by its inputs: {quoted(error)}. Replace "
                "that operation by one with a gradient."
            ) from error

    def values(self, x: np.ndarray) -> np.ndarray:
        """The (inputs, features) values."""
        return self.reader.read(Inputs(x, packing=self.packing))

    def of_sum(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of each input's weighted sum of features; 0 where it is not finite."""
        call = self._differentiator.call
        found = [call(x[span], weights[span])[0] for span in spans(len(x), self.batch_size)]
        return np.nan_to_num(np.concatenate(found), copy=False, posinf=0, neginf=0)

    def of_feature(self, x: np.ndarray, column: int) -> np.ndarray:
        """The gradient of one feature."""
        return self.of_sum(x, np.eye(self.n_features, dtype=np.float32)[[column] * len(x)])


def word_embedding(model: Any, shape: tuple[int, ...]) -> str | None:
    """The largest embedding that has a row for each value of the inputs' first part."""
    tokens = shape.parts[0].shape if isinstance(shape, Packed) else shape
    places = model.trial(shape).places
    names = [it.name for it in model.layers(shape) if places[it.name].shape[:-1] == tokens]
    sizes = {name: np.size(model.embedding_table(name)) for name in names}
    return max((name for name in sizes if sizes[name] > 1), key=sizes.__getitem__, default=None)


class TokenGradients:
    """As `FeatureGradients`, for rows that hold an input and then a gate for each of its tokens."""

    def __init__(self, reader: FeatureReader, shape: tuple[int, ...], column: int) -> None:
        tap = _differentiable(reader)
        model, xp, self.width = tap.model, tap.model.xp, shape[0]
        name = word_embedding(model, shape)
        mean = model.embedding_table(name).mean(axis=0)
        n_tokens = model.trial(shape).places[name].shape[0]

        def value(x: Any, gates: Any) -> Any:
            def gated(embedded: Any) -> Any:
                return (gates[:, :, None] - 1) * (embedded - model.constant(mean))

            return xp.concatenate(model.read(x, shape, tap.probes, {name: gated}), 1)[:, column]

        def both(x: Any, gates: Any) -> list[Any]:
            found, gradient = model.gradient(partial(value, x), gates)
            if gradient is None:
                raise NoGradientError
            return [found, gradient]

        self._both = model.compiled(both, shape, (n_tokens,))
        self.batch_size = max(2, batch_size(self._both) // BACKWARD_MEMORY)

    def attributions(
        self, x: np.ndarray, kept: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `integrated_gradients`. The tokens that are `kept` stay as they are, and get 0."""
        start, end = (
            np.hstack([x, gates], dtype=np.float32) for gates in (kept, np.ones_like(kept))
        )

        def call(rows: np.ndarray) -> list[np.ndarray]:
            return self._both.call(rows[:, : self.width], rows[:, self.width :])

        def gradient(rows: np.ndarray) -> np.ndarray:
            return np.hstack([0 * rows[:, : self.width], np.nan_to_num(call(rows)[1])])

        differences = call(end)[0] - call(start)[0]
        maps, gaps = integrated_gradients(gradient, end, start, differences, tolerance)
        return maps[:, self.width :], gaps


def in_form_of(x: Any, inputs: Inputs, rows: np.ndarray) -> Any:
    """`rows`, which have the shape of `inputs`, with the axes or the columns that `x` came with."""
    if inputs.packing:
        return inputs.packing.split(rows)
    if isinstance(x, pd.DataFrame):
        table = pd.DataFrame(rows.reshape(len(rows), np.prod(inputs.shape)), columns=inputs.columns)
        own = [name for name in x.columns if str(name) in table.columns]
        reordered = table.columns.is_unique and len(own) == table.shape[1]
        return table[list(map(str, own))].set_axis(own, axis=1) if reordered else table
    is_array = hasattr(x, "__array__") and hasattr(x, "shape")
    return rows.reshape(len(rows), *x.shape[1:]) if is_array else rows
