"""The sweep on a profile's networks: with the corrected attacks, and in the paper's own set-up."""

from typing import Any

import numpy as np
import pandas as pd

import latentbn as lb
from latentbn.attacks import ATTACKS
from latentbn.attacks.cached import CHUNK_IMAGES, SLOW_IN_ART, attacked_images
from latentbn.models.forms import Portable
from latentbn.paper.distances import DISTANCES, distances
from latentbn.paper.sweep import Grid, discretisations, drawn_rows
from latentbn.study.data import paths
from latentbn.study.data.datasets import LAYERS, load_images, load_network, model_path
from latentbn.study.data.profiles import get_profile
from latentbn.study.data.published import rescaled

N_FEATURES = 3
DISCRETISATIONS = discretisations()
PAPER_SETUP: dict[str, Any] = {"implementation": "art_2021", "output": "softmax"}
# ART's DeepFool differentiates a whole batch until its last image flips.
_STOCK_SETTINGS = {"deepfool": {"batch_size": 4}}
SAME_SHARE = 0.99
# (extraction, run, discretisation). FGSM is the one attack cheap enough to make afresh.
SAMPLE = (("pca", 0, 0), ("ica", 2, 6), ("rbf_kpca", 4, 3))


def fitting_images(dataset: str, profile: str, run: int) -> np.ndarray:
    """The training images that a run draws."""
    images = load_images(dataset, profile).x_train
    return images[drawn_rows(len(images), get_profile(profile).n_fit, run)]


class Sweep(Grid):
    """The paper's grid on one of a profile's networks, and the test images to attack."""

    def __init__(self, dataset: str, profile: str) -> None:
        self.profile, data = get_profile(profile), load_images(dataset, profile)
        sizes: dict[str, Any] = {"runs": self.profile.n_runs, "n_fit": self.profile.n_fit}
        super().__init__(
            model_path(dataset, profile), data.x_train, LAYERS, N_FEATURES, dataset=dataset, **sizes
        )
        self.clean = data.x_test[: self.profile.n_attacked]

    def attacked(self) -> dict[str, np.ndarray]:
        """The test images under each corrected attack."""
        return {name: attacked_images(self.model, name, self.clean) for name in ATTACKS}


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
    grid: Grid, x: np.ndarray, attacks: dict[str, dict[str, Any]], n_slow: int
) -> pd.DataFrame:
    """The sweep in the paper's set-up. Slow attacks get `n_slow` images, with L1 and L2 rescaled.

    Keras takes the cross-entropy of a softmax from its logits, so `pgdlinf` follows the same
    gradient in both set-ups. Its corrected images are reused where a sample bears that out.
    """
    images, reused = {}, set()
    for name, settings in attacks.items():
        if name == "pgdlinf" and share_alike(grid.model, name, x, **settings) >= SAME_SHARE:
            reused.add(name)
        make = attacked_images if name in reused else stock_images
        images[name] = make(grid.model, name, x[:n_slow] if name in SLOW_IN_ART else x, **settings)
    table = grid.distances(x, images)
    marks = {"rescaled": table["n_inputs"] < len(x), "reused": table["attack"].isin(reused)}
    return rescaled(table, len(x) / table["n_inputs"]).assign(**marks)


def adversarial_shift(profile: str) -> pd.DataFrame:
    """The tidy table behind Figures 6 to 12: a row per abstraction and corrected attack."""
    sweeps = (Sweep(dataset, profile) for dataset in get_profile(profile).datasets)
    return pd.concat([s.distances(s.clean, s.attacked()) for s in sweeps], ignore_index=True)


def stock_shift(profile: str) -> pd.DataFrame:
    """The same table in the paper's own set-up."""
    sweeps = (Sweep(dataset, profile) for dataset in get_profile(profile).datasets)
    tables = [stock_sweep(s, s.clean, {a: {} for a in ATTACKS}, s.profile.n_stock) for s in sweeps]
    return pd.concat(tables, ignore_index=True)


def recomputed_sample() -> pd.DataFrame:
    """Rows made through the public interface with no cache, and their largest relative change."""
    committed = pd.read_csv(paths.bundled("data", "results", "adversarial_shift.csv"))
    model, x = load_network("mnist", "paper"), load_images("mnist", "paper").x_test
    attacked, rows = lb.attack("fgsm", model, x), []
    for extraction, run, number in SAMPLE:
        discretisation = DISCRETISATIONS[number]
        bn = lb.Abstraction(model, LAYERS, extraction, random_state=run, **discretisation)
        bn.fit(fitting_images("mnist", "paper", run))
        found = distances(bn.probability(x), bn.probability(attacked))
        key = {"dataset": "mnist", "attack": "fgsm", "extraction": extraction, "run": run}
        key |= discretisation
        stored = committed.merge(pd.DataFrame([key]))[list(DISTANCES)].iloc[0]
        rows.append(key | {"largest_change": (found / stored - 1).abs().max()})
    return pd.DataFrame(rows)
