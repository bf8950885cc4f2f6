"""Refuse settings with which an attack would return nonsense, and warn of those that do little."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from latentbn.attacks import SETTINGS
from latentbn.errors import InputError, require_count, warn
from latentbn.inputs.bounds import Bounds, per_value
from latentbn.inputs.parts import Packed, as_array
from latentbn.models.runnable import RunnableModel
from latentbn.models.trial import gradient_on

# The default sizes are for a range of 1. They still mean something for one this many times off.
RANGE_TOLERANCE = 4
_NO_GRADIENT = (
    "The model has no gradient with respect to its input, which every attack follows. An Embedding "
    "of tokens, a lookup, rounding, a cast to integers or a saturated probability has none, or one "
    "of 0. Attack the part of the model after that layer, or return the logits."
)


def require_settings(settings: Mapping[str, Any], may_be_unbounded: bool = False) -> None:
    """Refuse counts below 1, and sizes that are negative or no numbers."""
    for name, value in settings.items():
        if name in ("max_iter", "batch_size", "candidates"):
            require_count(name, value, 2 if name == "candidates" else 1)
        elif name in ("eps", "eps_step", "step_share", "confidence"):
            values = as_array(value)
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


def require_gradient(form: RunnableModel, shape: tuple[int, ...]) -> None:
    """Refuse a model whose logits have no gradient by its input, or 0: it would look robust."""
    require_one_array(shape)
    with suppress(LookupError, NotImplementedError):  # One of its operations has no gradient.
        if gradient_on(form, form.logits_function(shape), form.trial(shape).rows).any():
            return
    raise InputError(_NO_GRADIENT)


def with_defaults(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """An attack's settings. If the paper's steps could not reach `eps`, each is a tenth of it."""
    settings = {**SETTINGS[name], **given}
    if "eps_step" in settings and not {"eps_step", "max_iter"} & set(given):
        eps = as_array(settings["eps"])
        if settings["eps_step"] * settings["max_iter"] < eps.max() < np.inf:
            settings["eps_step"] = eps / 10
    return settings


def sizes_for(name: str, settings: Mapping[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """`eps` and `eps_step` as ART takes them: both numbers, or both arrays in an input's shape."""
    keys = [key for key in ("eps", "eps_step") if key in settings]
    sizes = {key: per_value(as_array(settings[key]), shape, key) for key in keys}
    if not any(size.ndim for size in sizes.values()):
        return {key: size.item() for key, size in sizes.items()}
    if name == "pgdl2":
        raise InputError("pgdl2 measures the length of a whole change, so eps must be one number.")
    return {key: np.full(shape, size) for key, size in sizes.items()}


def warn_if_ill_sized(name: str, given: Mapping[str, Any], bounds: Bounds, x: np.ndarray) -> None:
    """Warn where the default eps does not suit the range: unbounded, that of `x`."""
    defaults, width = SETTINGS[name], np.max(bounds[1] - bounds[0])
    width = np.ptp(x) if np.isinf(width) else width
    suits = width == 0 or 1 / RANGE_TOLERANCE <= width <= RANGE_TOLERANCE
    if "eps" in defaults and "eps" not in given and not suits:
        scaled = [f"{k}={defaults[k] * width:g}" for k in ("eps", "eps_step") if k in defaults]
        warn(
            f"The default eps={defaults['eps']:g} of {name} is for inputs from 0 to 1, but these "
            f"span {width:g}. For an attack of the same strength, pass {', '.join(scaled)}."
        )
