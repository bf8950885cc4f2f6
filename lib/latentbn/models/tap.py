"""Read activations and logits from a model, in compiled batches."""

import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs
from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.heads import logits_function
from latentbn.models.keras.tracing import (
    LayerInfo,
    compiled,
    describe_layers,
    forward,
    hooked,
    model_inputs,
    select_layers,
)
from latentbn.progress import progress

MAX_BATCH = 1_024
BATCH_NEURONS = 1 << 24  # in the widest layer; larger batches cost memory and gain little


@dataclass(frozen=True)
class Probe:
    """What to read from a layer: its neurons, flattened or pooled, times `matrix` if given."""

    layer: str
    pooling: str | None = None
    matrix: np.ndarray | None = None


def as_rows(output: Any, pooling: str | None, layer: keras.Layer) -> Any:
    """One row per input: all neurons, or with `pooling="mean"` each channel's mean."""
    output = tf.cast(output, tf.float32)
    if pooling == "mean" and len(output.shape) > 2:
        channel = channel_axis(layer) % len(output.shape)
        return tf.reduce_mean(output, [a for a in range(1, len(output.shape)) if a != channel])
    return tf.reshape(output, (tf.shape(output)[0], -1))


def channel_axis(layer: keras.Layer) -> int:
    """The axis of a layer's output that counts channels."""
    return 1 if getattr(layer, "data_format", None) == "channels_first" else -1


def batch_size_for(layers: Iterable[LayerInfo]) -> int:
    """Inputs per batch: fewer for networks with wide layers."""
    widest = max(int(np.prod(info.shape)) for info in layers)
    return int(np.clip(BATCH_NEURONS // widest, 4, MAX_BATCH))


class Tap:
    """One forward pass that returns an array per probe, and then the logits if asked."""

    def __init__(
        self,
        model: keras.Model,
        shape: tuple[int, ...],
        probes: Sequence[Probe] = (),
        logits: bool = False,
    ) -> None:
        layers = {info.name: info for info in describe_layers(model, shape)}
        self.batch_size = batch_size_for(layers.values())
        self.names = [f"layer {probe.layer!r}" for probe in probes] + ["the output"] * logits
        head: Callable[..., Any] | None = logits_function(model, shape) if logits else None

        def read(x: Any) -> list[Any]:
            outputs: dict[str, Any] = {}
            with hooked(model, outputs.setdefault):
                last = head(x) if head else forward(model, x)
            results = []
            for probe in probes:
                rows = as_rows(outputs[probe.layer], probe.pooling, layers[probe.layer].layer)
                results.append(rows if probe.matrix is None else rows @ probe.matrix)
            return results + [last] * logits

        self._read = compiled(read, shape)

    def _readings(self, inputs: Inputs, rows: slice | np.ndarray) -> list[np.ndarray]:
        readings = [np.asarray(memoryview(t)) for t in self._read(tf.constant(inputs.take(rows)))]
        for name, reading in zip(self.names, readings, strict=True):
            if not np.isfinite(reading).all():
                raise InputError(
                    f"The model gives NaN or infinity at {name} for {inputs.source}. "
                    "Check its weights and the inputs' scale."
                )
        return readings

    def batches(
        self, inputs: Inputs, index: np.ndarray | None = None
    ) -> Iterator[list[np.ndarray]]:
        """Yield the readings batch by batch, for all inputs or for those in `index`."""
        spans = _spans(len(inputs if index is None else index), self.batch_size)
        for span in progress(spans, "forward pass"):
            yield self._readings(inputs, span if index is None else index[span])

    def read(self, inputs: Inputs, index: np.ndarray | None = None) -> list[np.ndarray]:
        """All readings at once, filled in place so that they are in memory only once."""
        n_rows = len(inputs if index is None else index)
        results = [_storage(n_rows, r.shape[1]) for r in self._readings(inputs, slice(2))]

        def fill(span: slice) -> None:
            readings = self._readings(inputs, span if index is None else index[span])
            for result, reading in zip(results, readings, strict=True):
                result[span] = reading

        # Writing to new memory is slow, so one half-batch is stored while another is computed.
        spans = _spans(n_rows, self.batch_size // 2)
        with ThreadPoolExecutor(2) as pool:
            list(progress(pool.map(fill, spans), "forward pass", len(spans)))
        return results


def _storage(n_rows: int, width: int) -> np.ndarray:
    """A new float32 array. NumPy would ask for huge pages, which virtual machines fill slowly."""
    memory = mmap.mmap(-1, 4 * n_rows * width, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, np.float32).reshape(n_rows, width)


def _spans(n_rows: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def logits(model: keras.Model, x: Any) -> np.ndarray:
    """The (inputs, classes) logits of `model`, whatever head it has."""
    inputs = model_inputs(model, x)
    return Tap(model, inputs.shape, logits=True).read(inputs)[0]


def activations(
    model: keras.Model, x: Any, layers: Sequence[str] | None = None, pooling: str | None = None
) -> dict[str, np.ndarray]:
    """The (inputs, neurons) activations of each layer, in inference mode and network order."""
    inputs = model_inputs(model, x)
    names = [info.name for info in select_layers(model, inputs.shape, layers)]
    tap = Tap(model, inputs.shape, [Probe(name, pooling) for name in names])
    return dict(zip(names, tap.read(inputs), strict=True))
