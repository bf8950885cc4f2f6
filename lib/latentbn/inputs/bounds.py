"""`clip_values`: the range in which attacked and generated inputs stay."""

from typing import Any

import numpy as np

from latentbn.errors import InputError

Bounds = tuple[np.ndarray, np.ndarray]


def as_bounds(clip_values: Any, shape: tuple[int, ...], may_be_infinite: bool = False) -> Bounds:
    """The lowest and highest values as two numbers, or as two arrays in an input's shape."""
    if clip_values is None:
        return np.array(-np.inf, np.float32), np.array(np.inf, np.float32)
    try:
        low, high = (np.asarray(bound, np.float32) for bound in clip_values)
        if low.ndim or high.ndim:
            low, high = (
                bound.reshape(shape) if bound.size == np.prod(shape) else np.full(shape, bound)
                for bound in (low, high)
            )
    except (TypeError, ValueError) as error:
        raise InputError(
            "clip_values must be None or (lowest, highest), each a number, or an array with one "
            f"for each column or channel of an input of shape {shape}."
        ) from error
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
    if (outside := (x < low) | (x > high)).any():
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
