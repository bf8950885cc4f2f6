"""Attacked inputs, computed in cached chunks."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from latentbn.attacks import ATTACKS, checks
from latentbn.cache import Task, key_of, run_cached
from latentbn.errors import InputError, require_choice
from latentbn.inputs.arrays import spans
from latentbn.inputs.bounds import as_bounds
from latentbn.models.forms import Portable, runnable_form, tried
from latentbn.storage import Arrays

CHUNK_IMAGES, SLOW_CHUNK_IMAGES = 200, 50
SLOW_IN_ART = ("cwlinf", "cwl2", "deepfool")


def attack_plan(attacks: Any) -> dict[str, dict[str, Any]]:
    """Each attack's changed settings, from a name, a list of names or a dict of settings."""
    names = [attacks] if isinstance(attacks, str) else attacks
    plan = dict.fromkeys(names) if isinstance(names, list | tuple) else names
    if not isinstance(plan, dict) or not all(isinstance(s, dict | None) for s in plan.values()):
        raise InputError(
            "attacks must be a list of names, or a dict such as {'fgsm': {'eps': 0.05}}; "
            f"not {attacks!r}."
        )
    for name in plan:
        require_choice("attack", name, ATTACKS)
    return {name: dict(settings or {}) for name, settings in plan.items()}


@dataclass(frozen=True)
class _Setup:
    """What an attacker is made from. Two with one `key` give the same attacker."""

    key: str
    arguments: tuple[Any, ...] = field(compare=False)


@lru_cache(maxsize=1)  # An attacker traces its graphs once, so the next chunk reuses it.
def _attacker(setup: _Setup) -> Any:
    from latentbn.attacks.attack import Attacker

    model, name, x, settings = setup.arguments
    form, inputs = tried(runnable_form(model, settings.pop("head", None)), x)
    return Attacker(name, form, inputs.shape, **settings)


def _attack_chunk(model: Portable, name: str, x: np.ndarray, settings: dict[str, Any]) -> Arrays:
    key = key_of([model, id(loaded := model.load()), name, x.shape[1:], settings])
    return {"x": _attacker(_Setup(key, (loaded, name, x, dict(settings))))(x)}


def attacked_images(
    model: Portable, name: str, x: np.ndarray, chunk: int | None = None, **settings: Any
) -> np.ndarray:
    """As `latentbn.attack`, but resumable, and shared among the cores."""
    # Here and not in a task, so that a cached result or a worker does not swallow the warning.
    checks.require_settings(settings, may_be_unbounded=name.startswith("pgd"))
    bounds = as_bounds(settings.get("clip_values", (0, 1)), x.shape[1:])
    checks.warn_if_ill_sized(name, settings, bounds, x)
    stock = settings.get("implementation", "fast") != "fast"
    chunk = chunk or (SLOW_CHUNK_IMAGES if stock and name in SLOW_IN_ART else CHUNK_IMAGES)
    tasks = [
        Task(
            "attack",
            _attack_chunk,
            (model, name, x[span], checks.with_defaults(name, settings)),
        )
        for span in spans(len(x), chunk)
    ]
    return np.concatenate([result["x"] for result in run_cached(tasks, name)])
