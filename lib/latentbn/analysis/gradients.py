"""Latent features as differentiable functions of the input."""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.features import FeatureReader
from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs, spans
from latentbn.method.extraction import LinearExtractor
from latentbn.models.network import Network, NoGradientError, first_line
from latentbn.models.tap import batch_size

BACKWARD_MEMORY = 4  # A backward pass holds every layer's output, not just the widest.


class FeatureGradients:
    """Values and input gradients of the features that `reader` reads, on arrays.

    It raises `InputError` unless the features of `example` have a gradient.
    """

    def __init__(self, reader: FeatureReader, example: Inputs) -> None:
        tap: Any = reader.tap
        if not isinstance(tap.model, Network):
            raise NoGradientError
        if not isinstance(reader.extractors[0], LinearExtractor):
            raise InputError(
                "Kernel PCA features are not differentiated. Use extraction='pca', 'ica' or "
                "'discriminant'."
            )
        self.reader, self.n_features = reader, sum(len(e.offset) for e in reader.extractors)
        try:
            self._differentiator = tap.model.differentiator(tap.shape, tap.probes)
            self.batch_size = max(2, batch_size(self._differentiator) // BACKWARD_MEMORY)
            self.of_feature(example.take(slice(1)), 0)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # A model's own code can raise anything.
            raise InputError(
                f"The model cannot be differentiated by its inputs: {first_line(error)}. Replace "
                "that operation by one with a gradient."
            ) from error

    def values(self, x: np.ndarray) -> np.ndarray:
        """The (inputs, features) values."""
        return self.reader.read(Inputs(x))

    def of_sum(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of each input's weighted sum of features; 0 where it is not finite."""
        call = self._differentiator.call
        found = [call(x[span], weights[span])[0] for span in spans(len(x), self.batch_size)]
        return np.nan_to_num(np.concatenate(found), copy=False, posinf=0, neginf=0)

    def of_feature(self, x: np.ndarray, column: int) -> np.ndarray:
        """The gradient of one feature."""
        return self.of_sum(x, np.eye(self.n_features, dtype=np.float32)[[column] * len(x)])


def in_form_of(x: Any, inputs: Inputs, rows: np.ndarray) -> Any:
    """`rows`, which have the shape of `inputs`, with the axes or the columns that `x` came with."""
    if isinstance(x, pd.DataFrame):
        table = pd.DataFrame(rows.reshape(len(rows), np.prod(inputs.shape)), columns=inputs.columns)
        own = [name for name in x.columns if str(name) in table.columns]
        reordered = table.columns.is_unique and len(own) == table.shape[1]
        return table[list(map(str, own))].set_axis(own, axis=1) if reordered else table
    is_array = hasattr(x, "__array__") and hasattr(x, "shape")
    return rows.reshape(len(rows), *x.shape[1:]) if is_array else rows
