"""Read a model of any form in batches, naming any input that it cannot take."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from latentbn.errors import InputError, require_choice
from latentbn.inputs.arrays import Inputs, spans
from latentbn.models.forms import as_model
from latentbn.models.heads import Head
from latentbn.models.layers import select_layers
from latentbn.models.network import first_line
from latentbn.models.protocol import Model, Probe, Reader
from latentbn.models.recording import new_rows
from latentbn.progress import progress

MAX_BATCH = 1_024
BATCH_VALUES = 1 << 24  # in the widest tensor; larger batches cost memory and gain little
# Half-batches suit a small cache, and one runs while the other is prepared or stored.
BATCHES_AT_ONCE = 2
Rows = slice | np.ndarray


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
        self._readers: dict[tuple[Probe | Head, ...], Reader] = {}

    def _reader(self, inputs: Inputs) -> Reader:
        extra = inputs.recording.probes if inputs.recording else ()
        if extra not in self._readers:
            self._readers[extra] = self.model.reader(self.shape, self.probes + extra)
        return self._readers[extra]

    def _is_recorded(self, inputs: Inputs, index: Rows) -> bool:
        recording = inputs.recording
        return bool(recording) and all(
            probe in recording.probes and recording.has(probe, inputs.numbers(index))
            for probe in self.probes
        )

    def _recalled(self, inputs: Inputs, rows: Rows) -> list[np.ndarray]:
        found = [inputs.recording.get(probe, inputs.numbers(rows)) for probe in self.probes]
        matrices = [getattr(probe, "matrix", None) for probe in self.probes]
        return [a if m is None else a @ m for a, m in zip(found, matrices, strict=True)]

    def _computed(self, inputs: Inputs, rows: Rows) -> list[np.ndarray]:
        extra = inputs.recording.probes if inputs.recording else ()
        readings = _run(self._reader(inputs), inputs, rows)
        for number, probe in enumerate(self.probes + extra):
            _require_finite(readings[number], probe, inputs, rows)
            if isinstance(probe, Head):
                readings[number] = probe.logits(readings[number])
        for probe, reading in zip(extra, readings[len(self.probes) :], strict=True):
            inputs.recording.put(probe, inputs.numbers(rows), reading)
        return readings[: len(self.probes)]

    def _plan(self, inputs: Inputs, index: np.ndarray | None) -> tuple[Any, int]:
        """The function from a span of `index` to its readings, and the batch size."""
        known = self._is_recorded(inputs, slice(None) if index is None else index)
        source = self._recalled if known else self._computed
        size = MAX_BATCH if known else batch_size(self._reader(inputs))
        return lambda span: source(inputs, span if index is None else index[span]), size

    def batches(
        self, inputs: Inputs, index: np.ndarray | None = None
    ) -> Iterator[list[np.ndarray]]:
        """Yield the readings batch by batch, for all inputs or for those in `index`."""
        readings, size = self._plan(inputs, index)
        parts = spans(len(inputs if index is None else index), size // BATCHES_AT_ONCE)
        started: deque[Future[list[np.ndarray]]] = deque()
        with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
            for span in progress(parts, "forward pass"):
                started.append(pool.submit(readings, span))
                if len(started) > BATCHES_AT_ONCE:
                    yield started.popleft().result()
            yield from (batch.result() for batch in started)

    def read(self, inputs: Inputs, index: np.ndarray | None = None) -> list[np.ndarray]:
        """All readings at once, filled in place so that they are in memory only once."""
        n_rows, start = len(inputs if index is None else index), 0
        results: list[np.ndarray] = []
        for found in self.batches(inputs, index):
            results = results or [new_rows(n_rows, rows.shape[1]) for rows in found]
            for result, rows in zip(results, found, strict=True):
                result[start : start + len(rows)] = rows
            start += len(found[0])
        return results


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
                f"{first_line(error)}. Remove or repair it."
            ) from error
        for half in np.array_split(numbers, 2):
            _run(reader, inputs, half)
        raise


def _require_finite(reading: np.ndarray, probe: Probe | Head, inputs: Inputs, rows: Rows) -> None:
    if not np.isfinite(reading).all():
        row = np.arange(len(inputs))[rows][np.isfinite(reading).all(axis=1).argmin()]
        place = "the output" if isinstance(probe, Head) else f"layer {probe.layer.name!r}"
        raise InputError(
            f"The model gives NaN or infinity at {place} for {inputs.name(row)} of "
            f"{inputs.source}. Check its weights and the inputs' scale."
        )


def logits(model: Any, x: Any, *, head: str | None = None) -> np.ndarray:
    """The (inputs, classes) logits of a classifier, whatever it ends in.

    `head` says what the model returns where that is unclear: "logits", "softmax" or "sigmoid".
    """
    form = as_model(model, head, x)
    inputs = form.inputs(x)
    return Tap(form, inputs.shape, [form.head(inputs.shape)]).read(inputs)[0]


def activations(
    model: Any, x: Any, layers: Sequence[str] | None = None, pooling: str | None = None
) -> dict[str, np.ndarray]:
    """The (inputs, neurons) activations of each layer, in inference mode and network order."""
    require_choice("pooling", pooling, (None, "mean"))
    form = as_model(model, x=x)
    inputs = form.inputs(x)
    chosen = select_layers(form, inputs.shape, layers)
    found = Tap(form, inputs.shape, [Probe(layer, pooling) for layer in chosen]).read(inputs)
    return {layer.name: rows for layer, rows in zip(chosen, found, strict=True)}
