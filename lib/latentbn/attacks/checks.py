"""Refuse settings with which an attack would return nonsense, and warn of those that do little."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latentbn.attacks import SETTINGS
from latentbn.errors import InputError, require_count, warn
from latentbn.inputs.bounds import Bounds
from latentbn.inputs.parts import Packed

# The default sizes are for a range of 1. They still mean something for one this many times off.
RANGE_TOLERANCE = 4
_NO_GRADIENT = (
    "The model has no gradient with respect to its input, which every attack follows. An Embedding "
    "of tokens, a lookup, rounding or a cast to integers has none. Attack the part of the model "
    "after that layer."
)


def require_settings(settings: Mapping[str, Any], may_be_unbounded: bool = False) -> None:
    """Refuse counts below 1, and sizes that are negative or no numbers."""
    for name, value in settings.items():
        if name in ("max_iter", "batch_size"):
            require_count(name, value)
        elif name in ("eps", "eps_step", "step_share", "confidence"):
            values = np.asarray(value)
            fine = values.dtype.kind in "iuf" and (name == "confidence" or (values >= 0).all())
            if not (fine and (np.isfinite(values).all() or (name == "eps" and may_be_unbounded))):
                least = "" if name == "confidence" else ", 0 or more"
                raise InputError(f"{name} must be a finite number{least}, not {value!r}.")


def for_art(bounds: Bounds) -> Bounds | None:
    """The bounds as ART takes them. It refuses a constant column, so that gets a hair of room."""
    low, high = bounds
    if np.isinf(low).any():
        return None
    return low, np.where(low < high, high, high + 1e-6 * np.maximum(np.abs(high), 1))


def require_one_array(shape: tuple[int, ...]) -> None:
    """Refuse inputs with several parts."""
    if isinstance(shape, Packed):
        raise InputError(
            _NO_GRADIENT
            if shape.parts[0].dtype != "float32"
            else f"The attacks move one array within one range, but these inputs have the parts "
            f"{shape}. Wrap the model in one that takes only the part to attack."
        )


def require_gradient(form: Any, shape: tuple[int, ...]) -> None:
    """Refuse a model whose output has no gradient by its input."""
    require_one_array(shape)
    try:
        _, gradient = form.gradient(
            form.logits_function(shape), form.constant(form.trial(shape).rows)
        )
    except (LookupError, NotImplementedError):  # No gradient is defined for one of the operations.
        gradient = None
    if gradient is None:
        raise InputError(_NO_GRADIENT)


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
    warn(message)
