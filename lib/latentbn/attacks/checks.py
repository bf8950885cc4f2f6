"""Refuse settings with which an attack would return nonsense, and warn of those that do little."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from latentbn.attacks.settings import SETTINGS
from latentbn.errors import InputError, LatentbnWarning, require_count
from latentbn.models.keras.backend import tf

Bounds = tuple[np.ndarray, np.ndarray]
# The default sizes are for a range of 1. They still mean something for one this many times off.
RANGE_TOLERANCE = 4


def require_settings(settings: Mapping[str, Any], may_be_unbounded: bool = False) -> None:
    """Refuse counts below 1, and sizes that are negative or no numbers."""
    for name, value in settings.items():
        if name in ("max_iter", "batch_size"):
            require_count(name, value)
        elif name in ("eps", "eps_step", "confidence"):
            values = np.asarray(value)
            fine = values.dtype.kind in "iuf" and (name == "confidence" or (values >= 0).all())
            if not (fine and (np.isfinite(values).all() or (name == "eps" and may_be_unbounded))):
                least = "" if name == "confidence" else ", 0 or more"
                raise InputError(f"{name} must be a finite number{least}, not {value!r}.")


def as_bounds(clip_values: Any, shape: tuple[int, ...]) -> Bounds:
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
    if not (np.isfinite([low, high]).all() and (low <= high).all() and (low < high).any()):
        raise InputError(
            f"clip_values must be finite and rising, not {clip_values}. For no bounds, pass None."
        )
    return low, high


def for_art(bounds: Bounds) -> Bounds | None:
    """The bounds as ART takes them. It refuses a constant column, so that gets a hair of room."""
    low, high = bounds
    if np.isinf(low).any():
        return None
    return low, np.where(low < high, high, high + 1e-6 * np.maximum(np.abs(high), 1))


def require_within(x: np.ndarray, bounds: Bounds) -> None:
    """Refuse inputs that lie outside the bounds, since clipping them would count as attack."""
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


def differentiable_logits(logits: Callable[[Any], Any], shape: tuple[int, ...]) -> Any:
    """The logits of a blank batch. Refuses a model whose output has no gradient by its input."""
    x = tf.zeros((2, *shape))
    try:
        with tf.GradientTape() as tape:
            tape.watch(x)
            scores = logits(x)
        gradient = tape.gradient(scores, x)
    except LookupError:  # TensorFlow defines no gradient for one of the operations.
        gradient = None
    if gradient is None:
        raise InputError(
            "The model has no gradient with respect to its input, which every attack follows. An "
            "Embedding, a lookup, rounding or a cast to integers has none. Attack the part of the "
            "model after that layer."
        )
    return scores


def warn_if_ill_sized(name: str, given: Mapping[str, Any], bounds: Bounds, x: np.ndarray) -> None:
    """Warn where a default size does not suit a given eps, or the range: unbounded, that of `x`."""
    defaults, width = SETTINGS[name], np.max(bounds[1] - bounds[0])
    width = np.ptp(x) if np.isinf(width) else width
    settings = {**defaults, **given}
    if "eps" in defaults and "eps" not in given:
        if width == 0 or 1 / RANGE_TOLERANCE <= width <= RANGE_TOLERANCE:
            return
        scaled = [f"{k}={defaults[k] * width:g}" for k in ("eps", "eps_step") if k in defaults]
        message = (
            f"The default eps={defaults['eps']:g} of {name} is for inputs from 0 to 1, but these "
            f"span {width:g}. For an attack of the same strength, pass {', '.join(scaled)}."
        )
    elif "eps_step" in defaults and not {"eps_step", "max_iter"} & set(given):
        reach = settings["eps_step"] * settings["max_iter"]
        if not reach < np.max(settings["eps"]) < np.inf:
            return
        message = (
            f"With its default eps_step={settings['eps_step']:g}, {name} moves at most {reach:g}, "
            "which is less than eps. Pass an eps_step of about a tenth of eps."
        )
    else:
        return
    warnings.warn(message, LatentbnWarning, stacklevel=4)
