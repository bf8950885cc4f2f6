"""Set latent features inside their layers, and run the rest of the network."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from latentbn.inputs.arrays import Inputs
from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.heads import logits_function
from latentbn.models.keras.tracing import compiled, describe_layers, hooked
from latentbn.models.tap import as_rows, batch_size_for, channel_axis


class LinearFeatures(Protocol):
    """features = activations @ matrix + offset, and `directions[j]` moves feature j alone."""

    @property
    def matrix(self) -> np.ndarray: ...
    @property
    def offset(self) -> np.ndarray: ...
    @property
    def directions(self) -> np.ndarray: ...


class Splice:
    """The model with chosen features overwritten. All else in their layers stays as it was."""

    def __init__(
        self,
        model: keras.Model,
        shape: tuple[int, ...],
        features: Mapping[str, LinearFeatures],
        pooling: str | None,
    ) -> None:
        layers = {info.name: info for info in describe_layers(model, shape)}
        self.batch_size = batch_size_for(layers.values())
        widths = [len(maps.offset) for maps in features.values()]
        head = logits_function(model, shape)

        def spliced(x: Any, values: Any, chosen: Any) -> Any:
            parts = zip(tf.split(values, widths, 1), tf.split(chosen, widths, 1), strict=True)
            edits = dict(zip(features, parts, strict=True))

            def edit(name: str, output: Any) -> Any:
                if name not in features:
                    return output
                maps, (wanted, mask), info = features[name], edits[name], layers[name]
                current = as_rows(output, pooling, info.layer) @ maps.matrix + maps.offset
                change = (mask * (wanted - current)) @ maps.directions
                spread = [-1, *info.shape]
                if pooling == "mean":  # The same change at every position moves the mean by it.
                    spread = [-1] + [1] * len(info.shape)
                    spread[channel_axis(info.layer)] = change.shape[1]
                return output + tf.cast(tf.reshape(change, spread), output.dtype)

            with hooked(model, edit):
                return head(x)

        self._logits = compiled(spliced, shape, (sum(widths),), (sum(widths),))

    def logits(self, inputs: Inputs, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Logits with the features that `chosen` marks set to (inputs, features) `values`."""
        chosen, results = np.broadcast_to(chosen, values.shape), []
        for start in range(0, len(inputs), self.batch_size):
            span = slice(start, start + self.batch_size)
            batch = (inputs.take(span), values[span], chosen[span])
            results.append(self._logits(*(tf.constant(part, tf.float32) for part in batch)))
        return np.vstack(results)
