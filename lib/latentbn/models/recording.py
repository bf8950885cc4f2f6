"""Remember readings with their inputs, so that one pass through the network serves many uses."""

import mmap
import tempfile
import threading
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from latentbn.inputs.arrays import Inputs
from latentbn.models.heads import Head
from latentbn.models.protocol import Probe

RECORDING_BYTES_IN_MEMORY = 1 << 28


def new_rows(n_rows: int, width: int, on_disk: bool = False) -> np.ndarray:
    """A new float32 array. NumPy would ask for huge pages, which virtual machines fill slowly."""
    if on_disk:
        with tempfile.TemporaryFile() as file:
            return np.memmap(file, np.float32, "w+", shape=(n_rows, width))
    memory = mmap.mmap(-1, 4 * n_rows * width, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, np.float32).reshape(n_rows, width)


class Recording:
    """Arrays with a row per input, kept with the inputs and their subsets.

    Whichever tap first runs an input through the network also reads `probes`. Later taps that ask
    for no more are served from here.
    """

    def __init__(self, n_inputs: int, probes: Sequence[Probe | Head]) -> None:
        plain = [replace(p, matrix=None) if isinstance(p, Probe) else p for p in probes]
        self.probes, self._n_inputs = tuple(dict.fromkeys(plain)), n_inputs
        self._arrays: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}
        self._lock = threading.Lock()

    def has(self, key: Hashable, rows: np.ndarray) -> bool:
        """Whether something was put under `key` for all these rows."""
        return key in self._arrays and bool(self._arrays[key][1][rows].all())

    def get(self, key: Hashable, rows: np.ndarray) -> np.ndarray:
        """A copy of what was put under `key` for these rows."""
        return np.asarray(self._arrays[key][0][rows])

    def put(self, key: Hashable, rows: np.ndarray, readings: np.ndarray) -> None:
        """Keep the readings of some rows."""
        with self._lock:
            if key not in self._arrays:
                size = self._n_inputs, readings.shape[1]
                large = 4 * size[0] * size[1] > RECORDING_BYTES_IN_MEMORY
                self._arrays[key] = new_rows(*size, large), np.zeros(self._n_inputs, bool)
        values, known = self._arrays[key]
        values[rows], known[rows] = readings, True


def recorded(inputs: Inputs, probes: Sequence[Probe | Head]) -> Inputs:
    """`inputs` with a new `Recording` of `probes`."""
    return replace(inputs, recording=Recording(len(inputs.stored), probes))
