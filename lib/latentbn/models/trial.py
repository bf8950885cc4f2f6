"""Try a model on a few of the user's rows, and find out which of its layers can be trusted.

A layer can be read if it has one row per input, and that row is the same on a second call, in
another batch and in another order.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from latentbn.errors import warn
from latentbn.models.layers import NO_ROWS, with_channel_axes
from latentbn.models.protocol import Layer

TRIAL_ROWS = 3  # of the made-up inputs
# The first batch is rows 0 to 4. The other has them in new places, among three more.
FIRST_ROWS, OTHER_ORDER = 5, np.array([7, 3, 5, 0, 6, 2, 4, 1])
RESPONSE_VALUES, SKETCH_VALUES = 16, 256
TOLERANCE, HALF_TOLERANCE = 0.005, 0.05
RANDOM = (
    "gives other values each time for the same inputs. Something in it is random, such as dropout "
    "that stays on at inference"
)
BATCH_BOUND = (
    "gives an input other values in another batch or order, so they depend on the rest of its "
    "batch. A likely cause is batch normalisation with no running statistics, a softmax over the "
    "wrong axis, or dynamic quantisation"
)
OUT_OF_ORDER = "has its rows in another order than the inputs, or mixes them"
OTHER_ROWS = (
    "does not have one row of real numbers per input. It may see only some of the inputs, several "
    "rows for each, or packed sequences"
)


class Glimpse(NamedTuple):
    """A layer's output for one batch. The shape of `layer` still includes the batch."""

    layer: Layer
    sketches: dict[int, np.ndarray]  # some values per input, for each axis that may count them
    size: float  # the root mean square


def seen(layer: Layer, output: np.ndarray | None, n_rows: int) -> Glimpse:
    """What is kept of an output, which is None unless it is real numbers."""
    if output is None or not output.size:
        return Glimpse(layer, {}, 0.0)
    sketches = {}
    for axis in np.flatnonzero(np.array(output.shape) == n_rows).tolist():
        rows = np.moveaxis(output, axis, 0).reshape(n_rows, -1)
        some = np.linspace(0, rows.shape[1] - 1, min(rows.shape[1], SKETCH_VALUES)).astype(int)
        sketches[axis] = np.column_stack([rows[:, some], np.abs(rows).max(axis=1)])
    return Glimpse(layer, sketches, float(np.sqrt(np.mean(np.square(output, dtype=float)))))


class Pass(NamedTuple):
    """What one batch showed."""

    layers: dict[str, Glimpse]
    outputs: list[np.ndarray]
    half_precision: bool


class Place(NamedTuple):
    """A layer's whole shape for one input, and where its batch and its padded steps are."""

    shape: tuple[int, ...]
    batch_axis: int
    step_axis: int | None  # an index into `shape`


@dataclass(frozen=True)
class Trial:
    """What a few passes showed."""

    layers: list[Layer]  # those that can be read
    sizes: list[float]  # the root mean square output of each layer with weights
    outputs: list[np.ndarray]  # for `rows`
    half_precision: bool
    rows: np.ndarray = field(default_factory=lambda: np.empty(0))
    places: dict[str, Place] = field(default_factory=dict)
    unreadable: dict[Layer, str] = field(default_factory=dict)  # with the cause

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


def quoted(error: BaseException) -> str:
    """A model's own error, whole, but on one line and without colours or a traceback."""
    lines = map(str.strip, re.sub(r"\x1b\[\d*m", "", str(error)).splitlines())
    text = " ".join(line for line in lines if line and not line.startswith('File "'))
    return f"{type(error).__name__}: {text}".rstrip(".: ")


def alike(first: np.ndarray, second: np.ndarray, half_precision: bool) -> bool:
    """Whether two arrays differ by no more than rounding could."""
    if first.shape != second.shape:
        return False
    finite = np.where(np.isfinite(first), first, 0)
    largest, spread = np.abs(finite).max(), np.ptp(np.atleast_1d(finite), axis=0).max()
    # Rows that hardly differ from each other must agree more closely.
    allowed = np.clip(spread / 500, 2e-5 * largest, TOLERANCE * largest)
    allowed = HALF_TOLERANCE * largest if half_precision else allowed + 1e-7
    return np.allclose(first, second, rtol=0, atol=allowed, equal_nan=True)


def batch_axis(name: str, first: Pass, larger: Pass) -> int | None:
    """The one axis that grows with the batch. In sequences it need not come first."""
    axes = [
        one.layers[name].sketches.keys() if name in one.layers else () for one in (first, larger)
    ]
    shared = set(axes[0]) & set(axes[1])
    return shared.pop() if len(shared) == 1 else None


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def _doubt(found: list[Any], half: bool) -> str | None:
    """Why the rows of the first batch, the other one and the first again cannot be trusted."""
    first, other, again = found
    if again is None or not alike(first, again, half):
        return RANDOM
    return None if alike(first, other[np.argsort(OTHER_ORDER)[: len(first)]], half) else BATCH_BOUND


def _untrusted(passes: list[Pass], axes: dict[str, int], output: int) -> dict[str, str]:
    """The layers whose rows cannot be trusted. If the output's cannot, a warning stands for all."""
    half, outputs = passes[0].half_precision, [one.outputs[output] for one in passes]
    sizes = [scores.shape[:1] for scores in outputs[:2]]
    if sizes == [(FIRST_ROWS,), OTHER_ORDER.shape] and (doubt := _doubt(outputs, half)):
        warn(f"The model {doubt}. Until that is mended, its results cannot be trusted.")
        return {}
    doubts = {}
    for name, axis in axes.items():
        found = [one.layers.get(name) for one in passes]
        if doubt := _doubt([it and it.sketches.get(axis) for it in found], half):
            doubts[name] = OUT_OF_ORDER if doubt == BATCH_BOUND else doubt
    return doubts


def _without_steps(layer: Layer, n_steps: int | None) -> tuple[Layer, int | None]:
    """The layer as it is after a mean over its padded steps, and their axis if it has one."""
    axis = next((axis for axis in layer.space if layer.shape[axis] == n_steps), None)
    if axis is None:
        return layer, None
    channels = (layer.channel_axis or 0) % len(layer.shape)
    shape = _without(layer.shape, axis)
    return replace(layer, shape=shape, channel_axis=channels - (channels > axis)), axis


def judged(rows: np.ndarray, passes: list[Pass], n_steps: int | None, output: int) -> Trial:
    """From a pass over `rows` and a larger one; for a user's rows also the first one again."""
    first, larger = passes[:2]
    axes, causes = {}, {}
    for name, (layer, *_) in first.layers.items():
        grown = larger.layers[name].layer.shape if name in larger.layers else None
        axis = batch_axis(name, first, larger)
        if grown and axis is not None and _without(grown, axis) == _without(layer.shape, axis):
            axes[name] = axis
        else:
            causes[name] = NO_ROWS if grown == layer.shape else OTHER_ROWS
    causes |= _untrusted(passes, axes, output) if len(passes) > 2 else {}
    whole = [
        replace(layer, shape=_without(layer.shape, axes[name]))
        for name, (layer, *_) in first.layers.items()
        if name not in causes
    ]
    layers, places = [], {}
    for layer in with_channel_axes(whole):
        read, step_axis = _without_steps(layer, n_steps)
        layers.append(read)
        places[layer.name] = Place(layer.shape, axes[layer.name], step_axis)
    unreadable = {first.layers[name].layer: cause for name, cause in causes.items()}
    return Trial(layers, [], first.outputs, first.half_precision, rows, places, unreadable)
