"""`clip_values`: the range in which attacked and generated inputs stay."""

from typing import Any

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.parts import as_array

Bounds = tuple[np.ndarray, np.ndarray]
ROUNDING = 1e-6  # of the larger bound: what normalising in float32 may add to a white pixel


def per_value(numbers: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    """One number as it is, or one per channel, column or value as an array in an input's shape."""
    array = np.asarray(numbers)
    if not array.ndim or array.size == np.prod(shape):
        return array.reshape(shape) if array.ndim else array
    if array.ndim == 1 and len(axes := np.flatnonzero(np.equal(shape, array.size))):
        shapes = [np.where(np.arange(len(shape)) == axis, array.size, 1).tolist() for axis in axes]
        if len(axes) > 1 and array.size > 1:
            raise InputError(
                f"{what} has {array.size} numbers, which fit several axes of an input of shape "
                f"{shape}. Give them the shape {' or '.join(str(tuple(it)) for it in shapes)}."
            )
        array = array.reshape(shapes[0])
    try:
        return np.broadcast_to(array, (1, *shape))[0].copy()
    except ValueError as error:
        raise InputError(
            f"{what} must be a number, or an array with one for each column or channel of an "
            f"input of shape {shape}. It has shape {array.shape}."
        ) from error


def as_bounds(clip_values: Any, shape: tuple[int, ...], may_be_infinite: bool = False) -> Bounds:
    """The lowest and highest values as two numbers, or as two arrays in an input's shape."""
    if clip_values is None:
        return np.array(-np.inf, np.float32), np.array(np.inf, np.float32)
    try:
        low, high = (as_array(bound).astype(np.float32) for bound in clip_values)
    except (TypeError, ValueError) as error:
        raise InputError("clip_values must be None or (lowest, highest).") from error
    if low.ndim or high.ndim:
        low, high = (np.full(shape, per_value(it, shape, "clip_values")) for it in (low, high))
    if not ((low <= high).all() and (low < high).any()):
        raise InputError(f"clip_values must be rising, lowest first, not {clip_values}.")
    if not (may_be_infinite or np.isfinite([low, high]).all()):
        raise InputError(
            f"clip_values must be finite, not {clip_values}. For no bounds, pass None."
        )
    return low, high


def require_within(x: np.ndarray, bounds: Bounds) -> None:
    """Refuse inputs that lie outside the bounds, since clipping them would count as a change."""
    low, high = (np.broadcast_to(bound, x.shape) for bound in bounds)
    slack = ROUNDING * np.nan_to_num(np.abs(bounds), posinf=0).max(axis=0)
    if (outside := (x < low - slack) | (x > high + slack)).any():
        at = np.unravel_index(outside.argmax(), x.shape)
        values, where = x, ""
        if bounds[0].ndim:
            position = [int(index) for index in at[1:]]
            values, where = np.moveaxis(x, 0, -1)[tuple(position)], f" at position {position}"
        raise InputError(
            f"The inputs{where} range from {values.min():g} to {values.max():g}, outside "
            f"clip_values ({low[at]:g}, {high[at]:g}). Rescale them, or pass their range as "
            "clip_values."
        )
