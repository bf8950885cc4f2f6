"""The sweep with the attacks in the paper's own set-up."""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.attacks.cached import CHUNK_IMAGES, SLOW_IN_ART, attacked_images
from latentbn.models.forms import Portable
from latentbn.paper.sweep import Grid, drawn_rows
from latentbn.study.datasets import load_images
from latentbn.study.profiles import get_profile
from latentbn.study.published import rescaled

PAPER_SETUP: dict[str, Any] = {"implementation": "art_2021", "output": "softmax"}
# ART's DeepFool differentiates a whole batch until its last image flips.
_STOCK_SETTINGS = {"deepfool": {"batch_size": 4}}
SAME_SHARE = 0.99


def fitting_images(dataset: str, profile: str, run: int) -> np.ndarray:
    """The training images that a run draws."""
    images = load_images(dataset, profile).x_train
    return images[drawn_rows(len(images), get_profile(profile).n_fit, run)]


def stock_images(model: Portable, name: str, x: np.ndarray, **settings: Any) -> np.ndarray:
    """`x` under stock ART's attack on the softmax output."""
    return attacked_images(model, name, x, **_STOCK_SETTINGS.get(name, {}) | settings | PAPER_SETUP)


def share_alike(model: Portable, name: str, x: np.ndarray, **settings: Any) -> float:
    """The share of the first chunk of images on which both set-ups agree in every pixel."""
    first = x[:CHUNK_IMAGES]
    gap = stock_images(model, name, first, **settings)
    gap = gap - attacked_images(model, name, first, **settings)
    return float(np.mean(np.abs(gap).reshape(len(first), -1).max(axis=1) < 1e-6))


def stock_sweep(
    grid: Grid,
    x: np.ndarray,
    attacks: dict[str, dict[str, Any]],
    n_slow: int,
    n_pgd: int | None = None,
) -> pd.DataFrame:
    """The sweep in the paper's set-up. L1 and L2 are rescaled where an attack gets fewer inputs.

    The slow attacks get `n_slow`, and PGD `n_pgd` or all. Keras takes the cross-entropy of a
    softmax from its logits, so `pgdlinf` follows the same gradient in both set-ups. Its corrected
    images are reused where a sample bears that out.
    """
    sizes = {"pgdlinf": n_pgd, "pgdl2": n_pgd} | dict.fromkeys(SLOW_IN_ART, n_slow)
    images, reused = {}, set()
    for name, settings in attacks.items():
        if name == "pgdlinf" and share_alike(grid.model, name, x, **settings) >= SAME_SHARE:
            reused.add(name)
        make = attacked_images if name in reused else stock_images
        images[name] = make(grid.model, name, x[: sizes.get(name)], **settings)
    table = rescaled(grid.distances(x, images), len(x))
    return table.assign(reused=table["attack"].isin(reused))
