"""A model that can be run, as in Keras and PyTorch: read, edited and differentiated by hooks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentbn.errors import NoGradientError
from latentbn.models.heads import Head
from latentbn.models.layers import with_channel_axes
from latentbn.models.protocol import Fingerprint, Layer, Model, Probe, Reader

# Gets a layer's output as a float32 batch, and may return a change to add to it.
Hook = Callable[[Any], Any]
TRIAL_ROWS = 3
RESPONSE_VALUES = 16
TOLERANCE, HALF_TOLERANCE = 0.005, 0.05


@dataclass(frozen=True)
class Trial:
    """What one run on made-up inputs showed."""

    layers: list[Layer]
    sizes: list[float]  # the root mean square output of each layer with weights
    outputs: list[np.ndarray]
    half_precision: bool

    def response(self) -> np.ndarray:
        """Numbers that change with what the model computes, each as a relative error would."""
        first = np.nan_to_num(self.outputs[0].astype(float)).ravel()
        first = first[:: max(1, len(first) // RESPONSE_VALUES)]
        largest = np.abs(first).max() + 1e-4
        sizes = np.nan_to_num(np.log(np.array([*self.sizes, largest]) + 1e-4), posinf=0)
        return np.concatenate([sizes, first / largest]).round(5)


def trial_inputs(shape: tuple[int, ...], n_rows: int = TRIAL_ROWS) -> np.ndarray:
    """Values from 0 to 2, which are valid tokens too. Stored fingerprints depend on them."""
    steps = np.arange(1, n_rows * np.prod(shape, dtype=int) + 1) ** 1.5
    return (steps * 0.7548776662 % 2).reshape(n_rows, *shape).astype(np.float32).clip(0, 1.999)


def first_line(error: BaseException) -> str:
    """A framework's reason for an error, without its traceback and decoration."""
    lines = [line.strip(" \t\x1b[01m") for line in str(error).splitlines()]
    reasons = [line for line in lines if "is not in" in line or "incompatible" in line]
    return next(filter(None, [*reasons, *lines]), type(error).__name__)[:200].rstrip(".")


class RunnableModel(Model):
    """A model that can be run. `xp` is its framework's module of array functions."""

    xp: Any

    def __init__(self, given: Any, head: str | None) -> None:
        super().__init__(given, head)
        self._trials: dict[tuple[int, ...], Trial] = {}
        self._fingerprints: dict[tuple[int, ...], Fingerprint] = {}

    @abstractmethod
    def forward(self, x: Any, hooks: Mapping[str, Hook], head: Head | None) -> Any:
        """Run a batch in inference mode, and return the (inputs, units) scores for `head`."""

    @abstractmethod
    def _compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        """A function of tensors as one of NumPy batches. The first batch is the inputs."""

    @abstractmethod
    def _gradient(self, function: Callable[[Any], Any], x: Any) -> Any:
        """The gradient of a number by `x`, or None."""

    @abstractmethod
    def _run_trial(self, shape: tuple[int, ...]) -> Trial:
        """Run `trial_inputs`. A layer that does not show its channel axis has None."""

    @abstractmethod
    def _digests(self) -> Fingerprint:
        """The fingerprint without its response."""

    @abstractmethod
    def rounds_coarsely(self) -> bool:
        """Whether it runs on a GPU that may multiply in TF32."""

    def _constant(self, array: np.ndarray) -> Any:
        return array

    def trial(self, shape: tuple[int, ...]) -> Trial:
        """The trial run for inputs of `shape`."""
        if shape not in self._trials:
            found = self._run_trial(shape)
            self._trials[shape] = replace(found, layers=with_channel_axes(found.layers))
        return self._trials[shape]

    def layers(self, shape: tuple[int, ...]) -> list[Layer]:
        return self.trial(shape).layers

    def fingerprint(self, shape: tuple[int, ...]) -> Fingerprint:
        if shape not in self._fingerprints:
            trial = self.trial(shape)
            response, again = trial.response(), self._run_trial(shape).response()
            repeatable = np.allclose(response, again, rtol=0, atol=1e-4)
            self._fingerprints[shape] = replace(
                self._digests(),
                response=tuple(response.tolist()) * repeatable,
                tolerance=HALF_TOLERANCE if trial.half_precision else TOLERANCE,
            )
        return self._fingerprints[shape]

    def _read(self, x: Any, probes: Sequence[Probe | Head]) -> list[Any]:
        found: dict[int, Any] = {}

        def keep(name: str) -> Hook:
            def hook(output: Any) -> None:
                for number, probe in enumerate(probes):
                    if isinstance(probe, Probe) and probe.layer.name == name:
                        rows, matrix = probe.rows(output, self.xp), probe.matrix
                        found[number] = rows if matrix is None else rows @ self._constant(matrix)

            return hook

        hooks = {p.layer.name: keep(p.layer.name) for p in probes if isinstance(p, Probe)}
        scores = self.forward(x, hooks, next((p for p in probes if isinstance(p, Head)), None))
        return [scores if isinstance(p, Head) else found[i] for i, p in enumerate(probes)]

    def reader(self, shape: tuple[int, ...], probes: Sequence[Probe | Head]) -> Reader:
        return self._compiled(lambda x: self._read(x, probes), shape)

    def editor(self, shape: tuple[int, ...], features: Mapping[Probe, Any], head: Head) -> Reader:
        """(inputs, values, chosen) -> [scores], with the chosen features set to those values.

        `features` has each probe's linear extractor: its `matrix`, `offset` and `directions`.
        """
        ends = np.cumsum([0, *(len(maps.offset) for maps in features.values())]).tolist()

        def edit(probe: Probe, wanted: Any, chosen: Any) -> Hook:
            maps, layer = features[probe], probe.layer
            # The same change at every position moves a channel's mean by it.
            pooled = layer.space if probe.pooling else ()
            spread = [1 if axis in pooled else size for axis, size in enumerate(layer.shape)]

            def hook(output: Any) -> Any:
                current = probe.rows(output, self.xp) @ self._constant(maps.matrix)
                gap = chosen * (wanted - (current + self._constant(maps.offset)))
                return self.xp.reshape(gap @ self._constant(maps.directions), (-1, *spread))

            return hook

        def edited(x: Any, values: Any, chosen: Any) -> list[Any]:
            hooks = {
                probe.layer.name: edit(probe, values[:, start:end], chosen[:, start:end])
                for probe, start, end in zip(features, ends, ends[1:], strict=False)
            }
            return [self.forward(x, hooks, head)]

        return self._compiled(edited, shape, (ends[-1],), (ends[-1],))

    def differentiator(self, shape: tuple[int, ...], probes: Sequence[Probe]) -> Reader:
        """(inputs, weights) -> [the gradient of each input's weighted sum of readings].

        Each probe needs a `matrix`, and `weights` has a column for each of their columns.
        """

        def gradient(x: Any, weights: Any) -> list[Any]:
            def total(x: Any) -> Any:
                return self.xp.sum(self.xp.concatenate(self._read(x, probes), 1) * weights)

            if (found := self._gradient(total, x)) is None:
                raise NoGradientError
            return [found]

        return self._compiled(gradient, shape, (sum(p.matrix.shape[1] for p in probes),))
