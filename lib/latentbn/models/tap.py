"""Read a model of any form in batches, naming any input that it cannot take."""

import mmap
import tempfile
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from latentbn.errors import InputError, require_choice
from latentbn.inputs.arrays import ALL, Inputs, spans
from latentbn.models.forms import InputsLike, ModelLike, tried
from latentbn.models.heads import Head
from latentbn.models.layers import select_layers
from latentbn.models.protocol import Model, Probe, Reader
from latentbn.models.saved_activations import ActivationsInputs
from latentbn.models.trial import quoted
from latentbn.progress import progress

RECORDING_BYTES_IN_MEMORY = 1 << 28
MAX_BATCH = 1_024
BATCH_VALUES = 1 << 24  # in the widest tensor; larger batches cost memory and gain little
# Half-batches suit a small cache, and one runs while the other is prepared or stored.
BATCHES_AT_ONCE = 2
Rows = slice | np.ndarray
Probes = tuple[Probe | Head, ...]


def new_rows(n_rows: int, width: int, on_disk: bool = False) -> np.ndarray:
    """A new float32 array. NumPy would ask for huge pages, which virtual machines fill slowly."""
    if on_disk:
        with tempfile.TemporaryFile() as file:
            return np.memmap(file, np.float32, "w+", shape=(n_rows, width))
    memory = mmap.mmap(-1, 4 * n_rows * width, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, np.float32).reshape(n_rows, width)


def gathered(
    batches: Iterable[list[np.ndarray]], n_rows: int, n_in_memory: int
) -> list[np.ndarray]:
    """Join batches in place. After the first `n_in_memory` arrays, a large one goes to disk."""
    results: list[np.ndarray] = []
    start = 0
    for found in batches:
        for number, rows in enumerate(found):
            if number == len(results):
                large = 4 * n_rows * rows.shape[1] > RECORDING_BYTES_IN_MEMORY
                results.append(new_rows(n_rows, rows.shape[1], large and number >= n_in_memory))
            results[number][start : start + len(rows)] = rows
        start += len(found[0])
    return results


@dataclass(frozen=True, kw_only=True)
class Recording(Inputs):
    """Inputs, with what one pass through the model gave for them. It never changes.

    Reading a recording never runs the network: it has what a step needs, or the step fails. Only
    steps that change the inputs or a layer, as resampling and gradients do, use its rows.
    """

    readings: Mapping[Hashable, np.ndarray]  # by probe, and the features by their `reader`
    reader: Any  # what made the features
    places: np.ndarray  # each input's row in the readings

    def subset(self, index: np.ndarray) -> Self:
        return replace(self, index=self.numbers(index), places=self.places[index])

    def of(self, key: Hashable, rows: Rows = ALL) -> np.ndarray:
        """A copy of some inputs' readings."""
        return np.asarray(self.readings[key][self.places[rows]])

    def features(self) -> np.ndarray:
        """The (inputs, features) values of whatever made the recording."""
        return self.of(self.reader)

    def predicted(self) -> tuple[np.ndarray, int]:
        """Each input's class, and the number of classes. The logits are never all in memory."""
        blocks = map(self.logits, spans(len(self), MAX_BATCH))
        return np.concatenate([z.argmax(axis=1) for z in blocks]), self.logits(slice(1)).shape[1]

    def logits(self, rows: Rows = ALL) -> np.ndarray:
        """The (inputs, classes) logits."""
        return self.of(next(key for key in self.readings if isinstance(key, Head)), rows)


class _ActivationsRecording(Recording, ActivationsInputs):
    pass


def recording_of(inputs: Inputs, **recorded: Any) -> Recording:
    """`inputs` with the fields of a `Recording`."""
    kind = _ActivationsRecording if isinstance(inputs, ActivationsInputs) else Recording
    return kind(**vars(inputs) | recorded)


def batch_size(reader: Reader) -> int:
    """Inputs per batch: fewer for networks with wide layers or long attention.

    No clock chooses it, since rounding can depend on it and results must repeat.
    """
    return int(np.clip(BATCH_VALUES // reader.widest, 4, MAX_BATCH))


class Tap:
    """One pass that gives an array per probe: a layer's rows, or for a `Head` the logits."""

    def __init__(
        self, model: Model, shape: tuple[int, ...], probes: Sequence[Probe | Head]
    ) -> None:
        self.model, self.shape, self.probes = model, shape, tuple(probes)
        self._reader = cache(model.reader)  # Tracing a graph takes time.

    def batches(
        self, inputs: Inputs, index: np.ndarray | None = None, also: Probes = ()
    ) -> Iterator[list[np.ndarray]]:
        """Yield the readings, then those of `also`, for all inputs or for those in `index`."""
        probes = self.probes + also
        if isinstance(inputs, Recording):
            readings, size, in_threads = partial(_recalled, probes, inputs), MAX_BATCH, True
        else:
            # Inputs with a mask may be longer or shorter than those that the probes came from.
            reader = self._reader(inputs.packing or self.shape, probes)
            in_threads = reader.in_threads
            readings, size = partial(_computed, reader, probes, inputs), batch_size(reader)
        parts = spans(len(inputs if index is None else index), size // BATCHES_AT_ONCE)
        batches = (
            span if index is None else index[span] for span in progress(parts, "forward pass")
        )
        if not in_threads:
            yield from map(readings, batches)
            return
        started: deque[Future[list[np.ndarray]]] = deque()
        with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
            for rows in batches:
                started.append(pool.submit(readings, rows))
                if len(started) > BATCHES_AT_ONCE:
                    yield started.popleft().result()
            yield from (batch.result() for batch in started)

    def read(
        self, inputs: Inputs, index: np.ndarray | None = None, also: Probes = ()
    ) -> list[np.ndarray]:
        """All readings at once, filled in place so that they are in memory only once."""
        n_rows = len(inputs if index is None else index)
        return gathered(self.batches(inputs, index, also), n_rows, len(self.probes))


def _recalled(probes: Probes, recording: Recording, rows: Rows) -> list[np.ndarray]:
    pairs = ((recording.of(probe, rows), getattr(probe, "matrix", None)) for probe in probes)
    return [found if matrix is None else found @ matrix for found, matrix in pairs]


def _computed(reader: Reader, probes: Probes, inputs: Inputs, rows: Rows) -> list[np.ndarray]:
    pairs = list(zip(probes, _run(reader, inputs, rows), strict=True))
    for probe, reading in pairs:
        _require_finite(reading, probe, inputs, rows)
    return [probe.logits(found) if isinstance(probe, Head) else found for probe, found in pairs]


def _run(reader: Reader, inputs: Inputs, rows: Rows) -> list[np.ndarray]:
    """Read a batch. If the model rejects it, halve it down to a row that is to blame."""
    batch = inputs.take(rows)
    try:
        return reader.call(batch)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A model's own code can raise anything.
        numbers = np.arange(len(inputs))[rows]
        if len(numbers) == 1:
            raise InputError(
                f"The model rejects {inputs.name(numbers[0])} of {inputs.source}: "
                f"{quoted(error)}. Remove or repair it."
            ) from error
        for half in np.array_split(numbers, 2):
            _run(reader, inputs, half)
        raise InputError(
            f"The model rejects a batch of {len(numbers)} inputs, though it takes each half of it: "
            f"{quoted(error)}."
        ) from error


def _require_finite(reading: np.ndarray, probe: Probe | Head, inputs: Inputs, rows: Rows) -> None:
    if not np.isfinite(reading).all():
        row = np.arange(len(inputs))[rows][np.isfinite(reading).all(axis=1).argmin()]
        place = "the output" if isinstance(probe, Head) else f"layer {probe.layer.name!r}"
        raise InputError(
            f"The model gives NaN or infinity at {place} for {inputs.name(row)} of "
            f"{inputs.source}. Check its weights and the inputs' scale."
        )


def logits(model: ModelLike, x: InputsLike, *, head: str | int | None = None) -> np.ndarray:
    """A classifier's scores before the softmax or sigmoid, whatever the model ends in.

    Parameters
    ----------
    model
        A Keras model, a PyTorch module, or None if `x` holds saved `Activations`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    head
        What the model returns, where that is unclear: "logits", "softmax" or "sigmoid". A
        number picks one of several outputs.

    Returns
    -------
    numpy.ndarray
        A row per input and a column per class. One output unit gives two classes.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> lb.logits(model, x).shape
    (200, 10)
    """
    form, inputs = tried(model, x, head)
    return Tap(form, inputs.shape, [form.head(inputs.shape)]).read(inputs)[0]


def activations(
    model: ModelLike, x: InputsLike, layers: Sequence[str] | None = None, pooling: str | None = None
) -> dict[str, np.ndarray]:
    """The outputs of a model's hidden layers, in inference mode.

    Parameters
    ----------
    model
        A Keras model, a PyTorch module, or None if `x` holds saved `Activations`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    layers
        Names of layers. None picks up to three, spread over the network's depth.
    pooling
        None flattens a layer, as the paper does. "mean" averages each channel over space.

    Returns
    -------
    dict
        Each layer's name and its (inputs, neurons) array, in network order.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> lb.activations(model, x, ["activation_5"])["activation_5"].shape
    (200, 200)
    """
    require_choice("pooling", pooling, (None, "mean"))
    form, inputs = tried(model, x)
    chosen = select_layers(form, inputs.shape, layers)
    found = Tap(form, inputs.shape, [Probe(layer, pooling) for layer in chosen]).read(inputs)
    return {layer.name: rows for layer, rows in zip(chosen, found, strict=True)}
