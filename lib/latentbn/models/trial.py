"""Try a model on a few of the user's rows, and find out what of it can be trusted.

An output or a layer can be read if it has one row per input, and that row is the same on a second
call, in another batch and in another order. A model whose output cannot be read is refused.

The same rows give the model's response, by which it is known again: numbers that rounding moves
little and other code much.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.arrays import SCALE_SAMPLE_ROWS, Inputs
from latentbn.inputs.parts import Packed, as_array
from latentbn.models.heads import Head
from latentbn.models.layers import BATCH_FIRST, NO_ROWS, with_channel_axes
from latentbn.models.protocol import Layer, Probe

MADE_UP_ROWS = 3
# The first batch is rows 0 to 4. The other has them in new places, among three more.
FIRST_ROWS, OTHER_ORDER = 5, np.array([7, 3, 5, 0, 6, 2, 4, 1])
SKETCH_VALUES = 256
TOLERANCE, COARSE_TOLERANCE = 0.005, 0.05
LAYER_NOISE, OUTPUT_NOISE = 1e-7, 1e-5  # differences that never count
RANDOM = "gives other values each time for the same inputs"
BATCH_BOUND = "gives an input other values in another batch or order"
_REMEDIES = {
    RANDOM: "Turn off what is random at inference, such as dropout that stays on: pass "
    "training=self.training to F.dropout, or drop training=True in Keras.",
    BATCH_BOUND: "Make it independent of the rest of its batch. Likely causes are batch "
    "normalisation with no running statistics, a softmax over the wrong axis, and dynamic "
    f"quantisation. {BATCH_FIRST}",
}
OUT_OF_ORDER = "has its rows in another order than the inputs, or mixes them"
OTHER_LENGTH = (
    "has another shape for these inputs than for those that it was tried on. Unless they are all "
    "padded to one length, a layer must have one step per token"
)
OTHER_ROWS = (
    "does not have one row of real numbers per input. It may see only some of the inputs, several "
    "rows for each, or packed sequences"
)
N_OUTPUTS = 128
SLOPE_SCALE = 1 / 20  # A gradient jumps where rounding takes a ReLU or a pooling past its kink.
SMALL = 1e-4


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
    coarse: bool  # It rounds as half precision does.
    widest: int = 1  # the most values per input in any tensor, where that was watched


class Place(NamedTuple):
    """A layer's whole shape for one input, and where its batch and its padded steps are."""

    shape: tuple[int, ...]
    batch_axis: int
    step_axis: int | None  # an index into `shape`


class Examples(NamedTuple):
    """Eight inputs of one length to try a model on, and eight like them that may be stored."""

    shape: tuple[int, ...]
    rows: np.ndarray
    stand_ins: np.ndarray


@dataclass(frozen=True)
class Trial:
    """What a few passes showed."""

    shape: tuple[int, ...]
    rows: np.ndarray  # of the first pass
    first: Pass
    larger: Pass
    layers: list[Layer]  # those that can be read
    places: dict[str, Place]
    unreadable: dict[Layer, str]  # with the cause
    widest: int

    def for_steps(self, n_steps: int, n_tried: int) -> "Trial":
        """What holds for inputs with a mask of another length. Attention grows with its square."""
        places = {
            name: it._replace(
                shape=tuple(
                    n_steps if a == it.step_axis else size for a, size in enumerate(it.shape)
                )
            )
            for name, it in self.places.items()
        }
        return replace(
            self, places=places, widest=int(self.widest * max(1, n_steps / n_tried) ** 2)
        )


def _dealt(pool: np.ndarray, count: int) -> np.ndarray:
    """Each column's quantiles, from its lowest value to its highest, in an order of its own."""
    quantiles = np.sort(pool, axis=0)[np.linspace(0, len(pool) - 1, count).round().astype(int)]
    return np.random.default_rng(0).permuted(quantiles, axis=0)


def _stand_ins(shape: tuple[int, ...], pool: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rows of the user's own values, none of which is one of the user's inputs.

    With a mask they keep the padding of `rows`, and the tokens that every input has.
    """
    mixed = _dealt(pool, len(rows))
    if not isinstance(shape, Packed) or not shape.mask:
        return mixed
    for part in filter(shape.has_steps, shape.parts):
        own, every = shape.split(mixed)[part.name], shape.split(pool)[part.name]
        own[:] = shape.split(rows)[part.name]
        free, values = shape.is_real(rows), every[shape.is_real(pool)]
        if part.dtype != "float32" and own.ndim == 2:
            fixed = reduce(np.intersect1d, every)
            free, values = free & ~np.isin(own, fixed), values[~np.isin(values, fixed)]
        if len(values):
            own[free] = _dealt(values, free.sum())
    return mixed


def examples_of(inputs: Inputs) -> Examples | None:
    """From finite rows all over the inputs, which are repeated if there are too few."""
    spread = np.linspace(0, len(inputs) - 1, min(len(inputs), SCALE_SAMPLE_ROWS))
    rows = inputs.values(spread.astype(int))
    rows = pool = rows[np.isfinite(rows).reshape(len(rows), -1).all(axis=1)]
    if not len(pool):
        return None
    if inputs.packing and (lengths := inputs.packing.lengths(pool)) is not None:
        rows = pool[lengths == np.bincount(lengths).argmax()]
    # The extremes join only the larger batch, so that scaling by a batch's range would show.
    flat, count = rows.reshape(len(rows), -1), len(OTHER_ORDER) - 2
    extremes = [flat.min(axis=1).argmin(), flat.max(axis=1).argmax()]
    others = np.delete(rows, extremes, axis=0) if len(rows) > 2 else rows[:1]
    others = others[np.arange(count) * max(1, len(others) // count) % len(others)]
    rows = np.concatenate([others, rows[extremes]])
    return Examples(inputs.shape, rows, _stand_ins(inputs.shape, pool, rows))


def made_up_inputs(shape: tuple[int, ...], n_rows: int = MADE_UP_ROWS) -> np.ndarray:
    """Values from 0 to 2, which are valid tokens too. Stored fingerprints depend on them."""
    steps = np.arange(1, n_rows * np.prod(shape, dtype=int) + 1) ** 1.5
    return (steps * 0.7548776662 % 2).reshape(n_rows, *shape).astype(np.float32).clip(0, 1.999)


def quoted(error: BaseException) -> str:
    """A model's own error, whole, but on one line and without colours or a traceback."""
    lines = map(str.strip, re.sub(r"\x1b\[\d*m", "", str(error)).splitlines())
    text = " ".join(line for line in lines if line and not line.startswith('File "'))
    return f"{type(error).__name__}: {text}".rstrip(".: ")


def alike(first: np.ndarray, second: np.ndarray, coarse: bool, noise: float = OUTPUT_NOISE) -> bool:
    """Whether two arrays differ by no more than rounding could."""
    if first.shape != second.shape:
        return False
    finite = np.where(np.isfinite(first), first, 0)
    largest, spread = np.abs(finite).max(), np.ptp(np.atleast_1d(finite), axis=0).max()
    # Rows that hardly differ from each other must agree more closely.
    allowed = np.clip(spread / 500, 2e-5 * largest, TOLERANCE * largest)
    allowed = COARSE_TOLERANCE * largest if coarse else allowed + noise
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


def _doubt(found: list[Any], coarse: bool, noise: float) -> str | None:
    """Why the rows of the first batch, the other one and the first again cannot be trusted."""
    first, other, again = found
    if again is None or not alike(first, again, coarse, noise):
        return RANDOM
    moved = other[np.argsort(OTHER_ORDER)[: len(first)]]
    return None if alike(first, moved, coarse, noise) else BATCH_BOUND


def _untrusted(passes: list[Pass], axes: dict[str, int], output: int) -> dict[str, str]:
    """The layers whose rows cannot be trusted. If the output's cannot, the model is refused."""
    coarse, outputs = passes[0].coarse, [one.outputs[output] for one in passes]
    doubts = {}
    for name, axis in axes.items():
        found = [one.layers.get(name) for one in passes]
        if doubt := _doubt([it and it.sketches.get(axis) for it in found], coarse, LAYER_NOISE):
            doubts[name] = OUT_OF_ORDER if doubt == BATCH_BOUND else doubt
    has_rows = [it.shape[:1] for it in outputs[:2]] == [(FIRST_ROWS,), OTHER_ORDER.shape]
    doubt = _doubt(outputs, coarse, OUTPUT_NOISE) if has_rows else None
    # A saturated softmax can hide that the scores before it are random.
    weighted = [name for name in axes if passes[0].layers[name].layer.has_weights]
    if weighted and doubts.get(weighted[-1]) == RANDOM and len(passes[0].outputs) == 1:
        doubt = RANDOM
    if doubt:
        raise InputError(f"The model {doubt}. {_REMEDIES[doubt]}")
    return doubts


def _without_steps(layer: Layer, n_steps: int | None) -> tuple[Layer, int | None]:
    """The layer as it is after a mean over its padded steps, and their axis if it has one."""
    axis = next((axis for axis in layer.space if layer.shape[axis] == n_steps), None)
    if axis is None:
        return layer, None
    channels = (layer.channel_axis or 0) % len(layer.shape)
    shape = _without(layer.shape, axis)
    return replace(layer, shape=shape, channel_axis=channels - (channels > axis)), axis


def n_steps_of(shape: tuple[int, ...], rows: np.ndarray) -> int | None:
    """The length of the mask in a batch, if it has one."""
    return (
        shape.batch(rows)[shape.mask.name].shape[1]
        if isinstance(shape, Packed) and shape.mask
        else None
    )


def judged(shape: tuple[int, ...], rows: np.ndarray, passes: list[Pass], output: int) -> Trial:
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
    layers, places, n_steps = [], {}, n_steps_of(shape, rows)
    for layer in with_channel_axes(whole):
        read, step_axis = _without_steps(layer, n_steps)
        layers.append(read)
        places[layer.name] = Place(layer.shape, axes[layer.name], step_axis)
    unreadable = {it.layer: causes[name] for name, it in first.layers.items() if name in causes}
    return Trial(shape, rows, first, larger, layers, places, unreadable, first.widest)


def relative(output: np.ndarray, sizes: list[float], most: int) -> tuple[float, ...]:
    """Sizes, and about `most` values of an output, each changing as a relative error would."""
    some = np.nan_to_num(output.astype(float)).ravel()[:: max(1, output.size // most)]
    largest = np.abs(some).max() + SMALL
    logarithms = np.nan_to_num(np.log(np.array([*sizes, largest]) + SMALL), posinf=0)
    return tuple(np.concatenate([logarithms, some / largest]).round(5).tolist())


def response_values(
    found: Pass, output: int = 0, without: Collection[str] = ()
) -> tuple[float, ...]:
    """The size of each weighted layer's output, and the model's output."""
    sizes = [it.size for n, it in found.layers.items() if it.layer.has_weights and n not in without]
    return relative(found.outputs[output], sizes, N_OUTPUTS)


def uneven_weights(n_rows: int, width: int) -> np.ndarray:
    """Weights for a sum of scores. With equal ones, a softmax would have no gradient."""
    return np.cos(np.arange(n_rows * width, dtype=np.float32)).reshape(n_rows, width)


def gradient_on(model: Any, function: Any, rows: np.ndarray) -> np.ndarray:
    """The gradient of a weighted sum of the function's values, and 0 where there is none."""

    def total(x: Any) -> Any:
        scores = function(x)
        return model.xp.sum(scores * model.constant(uneven_weights(*scores.shape)))

    found = model.gradient(total, model.constant(rows))[1]
    return np.nan_to_num(0 * rows if found is None else as_array(found), posinf=0, neginf=0)


def response_slopes(model: Any, trial: Trial) -> tuple[float, ...]:
    """The gradient's length, and its slope along each input and along a constant.

    Neither slope depends on which of several equal pixels a pooling picks. The last layer with
    weights counts beside the output, which may be saturated.
    """
    probes: list[Any] = [*[Probe(it) for it in trial.layers if it.has_weights][-1:], Head()]

    def scores(x: Any) -> Any:
        return model.xp.concatenate(model.read(x, trial.shape, probes), 1)

    try:
        gradient = gradient_on(model, scores, trial.rows).reshape(len(trial.rows), -1)
    except Exception:  # One of its operations has no gradient here, which it may have elsewhere.
        return ()
    x = trial.rows.reshape(gradient.shape).astype(float)
    length = np.linalg.norm(gradient, axis=1).max() + 1e-12
    along = (gradient * x).sum(axis=1) / (np.sqrt(np.mean(x**2)) + SMALL), gradient.sum(axis=1)
    found = np.append(np.arcsinh(np.concatenate(along) / length), np.log(length))
    return tuple((SLOPE_SCALE * found).round(5).tolist())
