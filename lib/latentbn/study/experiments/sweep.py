"""The paper's section 5.2: distances between clean and attacked probabilities, over a grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.features import FeatureReader
from latentbn.attacks.settings import ATTACKS
from latentbn.inputs.arrays import Inputs
from latentbn.method import extraction as extract
from latentbn.method.abstraction import Discretised, fit_features, fit_network
from latentbn.method.distances import distances
from latentbn.models.forms import as_model
from latentbn.models.layers import select_layers
from latentbn.models.protocol import Probe
from latentbn.models.tap import activations
from latentbn.progress import progress
from latentbn.study.data.datasets import LAYERS, load_images
from latentbn.study.data.profiles import get_profile
from latentbn.study.experiments.attacked import attacked_images
from latentbn.study.running.cache import Arrays, Task, run_cached
from latentbn.study.running.portable import PortableModel

N_FEATURES = 3
DISCRETISATIONS: list[dict[str, Any]] = [
    {"strategy": strategy, "n_intervals": n_intervals, "extended": extended}
    for n_intervals, strategy, extended in product((5, 10), ("uniform", "quantile"), (False, True))
]


@dataclass(frozen=True)
class Draw:
    """One run's extractors of every kind, and the features of its training images."""

    identity: str
    arrays: Arrays = field(repr=False)


def fitting_images(dataset: str, profile: str, run: int) -> np.ndarray:
    """The training images that a run draws."""
    images = load_images(dataset, profile).x_train
    drawn = np.random.default_rng(run).choice(len(images), get_profile(profile).n_fit, False)
    return images[np.sort(drawn)]


def _fit_draw(
    model: PortableModel, x: np.ndarray, layers: Sequence[str], n_features: int, run: int
) -> Arrays:
    shared, arrays = activations(model.load(), x, layers), Arrays()
    for extraction in extract.EXTRACTIONS:
        copies = ((layer, rows.copy()) for layer, rows in shared.items())
        rng = np.random.default_rng(run)
        extractors, arrays[extraction] = fit_features(copies, extraction, n_features, rng)
        for layer, extractor in zip(shared, extractors, strict=True):
            arrays |= extract.extractor_arrays(extractor, f"{extraction}.{layer}.")
    return arrays


def _read_features(
    model: PortableModel, x: np.ndarray, draws: list[Draw], extractions: Sequence[str]
) -> Arrays:
    form, inputs = as_model(model.load()), Inputs(x)
    grid = list(product(draws, extractions, select_layers(form, inputs.shape, LAYERS)))
    extractors = [extract.extractor_from(d.arrays, f"{e}.{layer.name}.") for d, e, layer in grid]
    reader = FeatureReader(form, inputs.shape, [Probe(layer) for *_, layer in grid], extractors)
    return {"features": reader.read(inputs).reshape(len(x), len(draws), len(extractions), -1)}


class Sweep:
    """All abstractions of one network. Each image passes through the network once for them all."""

    def __init__(self, dataset: str, profile: str) -> None:
        self.dataset, self.profile = dataset, get_profile(profile)
        self.model = PortableModel.of(dataset, profile)
        self.clean = load_images(dataset, profile).x_test[: self.profile.n_attacked]
        tasks = [
            Task(
                "extractors",
                _fit_draw,
                (self.model, fitting_images(dataset, profile, run), LAYERS, N_FEATURES, run),
            )
            for run in range(self.profile.n_runs)
        ]
        results = run_cached(tasks, f"{dataset} extractors")
        self.draws = [
            Draw(t.entry().stem, arrays) for t, arrays in zip(tasks, results, strict=True)
        ]

    def attacked(self) -> dict[str, np.ndarray]:
        """The test images under each attack."""
        return {name: attacked_images(self.model, name, self.clean) for name in ATTACKS}

    def probabilities(
        self, images: dict[str, np.ndarray], extractions: Sequence[str] = extract.EXTRACTIONS
    ) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
        """For each abstraction: its settings, and Pr(x in B) for each named set of images."""
        tasks = [
            Task("features", _read_features, (self.model, x, self.draws, extractions))
            for x in images.values()
        ]
        results = run_cached(tasks, f"{self.dataset} features")
        grid = list(product(range(len(self.draws)), enumerate(extractions), DISCRETISATIONS))
        for run, (kind, extraction), discretisation in progress(grid, f"{self.dataset} networks"):
            fitted = self.network(run, extraction, discretisation)
            settings = {"dataset": self.dataset, "run": run, "extraction": extraction}
            yield (
                settings | discretisation,
                {
                    name: fitted.probability(result["features"][:, run, kind])
                    for name, result in zip(images, results, strict=True)
                },
            )

    def network(self, run: int, extraction: str, discretisation: dict[str, Any]) -> Discretised:
        """The cuts and the fitted network of one abstraction."""
        return fit_network(self.draws[run].arrays[extraction], len(LAYERS), **discretisation)


def adversarial_shift(profile: str) -> pd.DataFrame:
    """The tidy table behind Figures 6 to 12: a row per abstraction and attack."""
    rows = []
    for dataset in get_profile(profile).datasets:
        sweep = Sweep(dataset, profile)
        for settings, found in sweep.probabilities({"clean": sweep.clean, **sweep.attacked()}):
            for attack in ATTACKS:
                measured = distances(found["clean"], found[attack]).to_dict()
                rows.append(settings | {"attack": attack, "n_inputs": len(sweep.clean)} | measured)
    return pd.DataFrame(rows)
