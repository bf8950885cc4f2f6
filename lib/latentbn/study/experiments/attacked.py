"""Attacked test images, computed in cached chunks."""

from functools import lru_cache
from typing import Any

import numpy as np

from latentbn.attacks.settings import SETTINGS
from latentbn.study.running.cache import Arrays, Task, run_cached
from latentbn.study.running.portable import PortableModel

CHUNK_IMAGES = 200


@lru_cache(maxsize=1)
def _attacker(model: PortableModel, name: str, shape: tuple[int, ...], **settings: Any) -> Any:
    from latentbn.attacks.attack import Attacker

    return Attacker(name, model.load(), shape, **settings)


def _attack_chunk(
    model: PortableModel, name: str, x: np.ndarray, settings: dict[str, Any]
) -> Arrays:
    return {"x": _attacker(model, name, x.shape[1:], **settings)(x)}


def attacked_images(
    model: PortableModel, name: str, x: np.ndarray, chunk: int = CHUNK_IMAGES, **settings: Any
) -> np.ndarray:
    """As `latentbn.attack`, but resumable, and in parallel under `joblib.parallel_config`."""
    tasks = [
        Task("attack", _attack_chunk, (model, name, x[i : i + chunk], SETTINGS[name] | settings))
        for i in range(0, len(x), chunk)
    ]
    return np.concatenate([result["x"] for result in run_cached(tasks, name)])
