"""Activations that were saved from any framework, standing in for a model and its inputs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latentbn.errors import InputError, warn
from latentbn.inputs.arrays import Inputs, Shape, as_inputs
from latentbn.inputs.numpy_files import open_arrays
from latentbn.inputs.parts import LABEL_NAMES
from latentbn.models.heads import ENOUGH_INPUTS, Ending, Head
from latentbn.models.protocol import Fingerprint, Layer, Model, Probe, Reader
from latentbn.storage import HEADER, read_archive, write_archive


class Activations:
    """Layers' outputs that were saved from any framework. They stand in for a model and inputs.

    Pass them as `x`, with None as the model. `saved[rows]` takes some of the inputs.

    Parameters
    ----------
    layers
        Each layer's name and array, with a row per input, in network order.
    logits
        The (inputs, classes) logits. The paper's analyses do without them.
    channel_axis
        For arrays that keep their spatial axes: 1 if channels come first, and -1 if last.

    Examples
    --------
    >>> saved = Activations({"dense": np.ones((5, 8))}, logits=np.zeros((5, 2)))
    >>> saved.save("saved.npz")
    >>> Activations.load("saved.npz")[:3]
    Activations of 3 inputs: dense (8,), logits (2,)
    """

    stands_for_model = True

    def __init__(
        self,
        layers: Mapping[str, ArrayLike],
        logits: ArrayLike | None = None,
        channel_axis: int | None = None,
    ) -> None:
        if not isinstance(layers, Mapping) or not layers:
            raise InputError(
                "Activations needs a dict from layer names to arrays, with at least one."
            )
        if channel_axis not in (None, 1, -1):
            raise InputError(f"channel_axis must be 1 or -1, not {channel_axis!r}.")
        self.layers = {str(name): _rows(a, f"layer {name!r}") for name, a in layers.items()}
        self.logits = None if logits is None else _rows(logits, "the logits")
        self.channel_axis = channel_axis
        if len({len(rows) for _, rows in self._named()}) > 1:
            lengths = ", ".join(f"{name} {len(rows):,}" for name, rows in self._named())
            raise InputError(f"Each array needs one row per input, but the rows are: {lengths}.")

    def _named(self) -> list[tuple[str, Any]]:
        named = list(self.layers.items())
        return named if self.logits is None else [*named, ("logits", self.logits)]

    def __len__(self) -> int:
        return len(next(iter(self.layers.values())))

    def __getitem__(self, index: Any) -> "Activations":
        index = [index] if isinstance(index, int | np.integer) else index
        logits = None if self.logits is None else self.logits[index]
        return Activations({k: a[index] for k, a in self.layers.items()}, logits, self.channel_axis)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {rows.shape[1:]}" for name, rows in self._named())
        return f"Activations of {len(self):,} inputs: {shapes}"

    def save(self, path: str | Path) -> None:
        """Write one file of plain arrays and JSON.

        Parameters
        ----------
        path
            The file to write.
        """
        arrays = {f"layer{i}": rows for i, rows in enumerate(self.layers.values())}
        arrays |= {} if self.logits is None else {"logits": self.logits}
        header = {"layers": list(self.layers), "channel_axis": self.channel_axis}
        write_archive(path, "activations", header, arrays, compressed=False)

    @classmethod
    def load(cls, path: str | Path) -> "Activations":
        """Read activations from a file.

        Parameters
        ----------
        path
            What `save` wrote, or `numpy.savez(path, first=..., second=..., logits=...)`.

        Returns
        -------
        Activations
            The layers, in the order of the file.
        """
        arrays = open_arrays(Path(path))
        if HEADER in arrays:
            with read_archive(path, "activations", arrays) as (header, _):
                layers = {name: arrays[f"layer{i}"] for i, name in enumerate(header["layers"])}
                return cls(layers, arrays.get("logits"), header["channel_axis"])
        for name in [name for name in arrays if name.lower() in LABEL_NAMES]:
            warn(f"The array {name!r} in {path} looks like labels and is not used as a layer.")
            del arrays[name]
        logits, axis = arrays.pop("logits", None), arrays.pop("channel_axis", None)
        return cls(arrays, logits, None if axis is None else axis.tolist())


def _rows(array: Any, what: str) -> np.ndarray:
    try:
        rows = as_inputs(array).rows
    except InputError as error:
        raise InputError(f"In {what}: {error}") from error
    return rows[:, None] if rows.ndim == 1 else rows


@dataclass(frozen=True)
class ActivationsInputs(Inputs):
    """`Activations` as inputs. They have no shape and no scale of their own."""

    stands_for_model = True

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def take(self, index: slice | np.ndarray) -> Any:
        return self.stored[index if self.index is None else self.index[index]]

    def sample(self) -> np.ndarray:
        return np.zeros((1, 1))

    def values(self, index: slice | np.ndarray) -> np.ndarray:
        arrays = [rows.reshape(len(rows), -1) for _, rows in self.take(index)._named()]
        return np.hstack(arrays, dtype=np.float32)


class ActivationsModel(Model):
    """The form that looks layers up. `example` shows which there are."""

    def __init__(self, example: Any, head: str | int | None) -> None:
        super().__init__(None, head)
        # Only a little is kept, since a fitted object should not hold on to its inputs.
        few = None if example is None else self.inputs(example).at_most(128, 0)
        self.example = few and few.take(np.arange(len(few)))

    def inputs(
        self, x: Any, shape: Shape | None = None, columns: Sequence[str] | None = None
    ) -> Inputs:
        if not isinstance(x, Activations | ActivationsInputs):
            raise InputError(
                f"With no model, the inputs must be lb.Activations, not {type(x).__name__}."
            )
        return x if isinstance(x, ActivationsInputs) else ActivationsInputs(x, "the activations")

    def layers(self, shape: tuple[int, ...]) -> list[Layer]:
        return _layers(self.example)

    def ending(self, shape: tuple[int, ...]) -> Ending:
        scores = _scores(self.example)
        bounded = len(scores) >= ENOUGH_INPUTS and scores.min() >= 0 and scores.max() <= 1
        return Ending(scores, "sigmoid" if bounded else None, tolerance=0.01)

    def reader(self, shape: tuple[int, ...], probes: Sequence[Probe | Head]) -> Reader:
        def read(saved: Activations, probe: Probe | Head) -> np.ndarray:
            if isinstance(probe, Head):
                return _scores(saved).reshape(len(saved), -1)
            found = {layer.name: layer.shape for layer in _layers(saved)}
            if found.get(probe.layer.name) != probe.layer.shape:
                raise InputError(
                    f"Expected layer {probe.layer.name!r} with shape {probe.layer.shape} per "
                    f"input, as at fitting. These activations have {json.dumps(found)}."
                )
            rows = probe.rows(np.asarray(saved.layers[probe.layer.name], np.float32))
            return rows if probe.matrix is None else rows @ probe.matrix

        widest = sum(p.layer.width(None) for p in probes if isinstance(p, Probe))
        return Reader(lambda saved: [read(saved, probe) for probe in probes], max(widest, 1))

    def fingerprint(self, shape: tuple[int, ...]) -> Fingerprint:
        return Fingerprint("saved activations")


def _layers(saved: Any) -> list[Layer]:
    axis = {1: 0, -1: -1}.get(saved.channel_axis)
    return [Layer(name, rows.shape[1:], axis, "saved") for name, rows in saved.layers.items()]


def _scores(saved: Any) -> np.ndarray:
    if saved.logits is None:
        raise InputError(
            "This needs the model's decisions, and the activations have no logits. Save them too: "
            "lb.Activations(layers, logits=...)."
        )
    return np.asarray(saved.logits, np.float32)
