"""Judge rankings of latent features: by deleting their top features, and by keeping only them."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.confidence import mean_interval
from latentbn.analysis.decision import Resampler
from latentbn.progress import progress

RANDOM = "random"
N_RANDOM_ORDERS = 20


def _ranks(rankings: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each column, every feature's place from 0, best first."""
    places = rankings.rank(ascending=False, method="first") - 1
    return {str(name): places[name].to_numpy() for name in places}


def _summarised(outcomes: dict[str, np.ndarray]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Curves, and areas with their paired gain over random, from (steps, inputs) outcomes."""
    curves = [
        {"ranking": name, "n_features": count} | mean_interval(step)
        for name, steps in outcomes.items()
        for count, step in enumerate(steps, start=1)
    ]
    areas = {}
    for name, steps in outcomes.items():
        gain = mean_interval(steps.mean(axis=0) - outcomes[RANDOM].mean(axis=0))
        areas[name] = {"area": steps.mean(), "gain": gain.pop("mean")} | gain
    return pd.DataFrame(curves), pd.DataFrame(areas).T.rename_axis("ranking")


def deletion_curves(
    bn: Abstraction, x: Any, rankings: pd.DataFrame, random_state: int | None = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The share of predictions changed as each column's top 1, 2, ... features are resampled.

    The random baseline gives every input an order of its own, so it averages over all orders.
    """
    resampler, steps = Resampler(bn, x, random_state), range(1, len(rankings) + 1)

    @cache
    def flipped(chosen: tuple[bool, ...]) -> np.ndarray:
        return resampler.flipped(resampler.probabilities(np.array(chosen)))

    outcomes = {
        name: np.array([flipped(tuple(places < count)) for count in steps])
        for name, places in progress(_ranks(rankings).items(), "deletion curves")
    }
    own_places = resampler.rng.random(resampler.donated.shape).argsort(axis=1)
    outcomes[RANDOM] = np.array(
        [resampler.flipped(resampler.probabilities(own_places < count)) for count in steps]
    )
    return _summarised(outcomes)


def retraining_curves(
    training: tuple[np.ndarray, np.ndarray],
    held_out: tuple[np.ndarray, np.ndarray],
    rankings: pd.DataFrame,
    random_state: int | None = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The accuracy of logistic regression on each column's top 1, 2, ... features.

    `training` and `held_out` are (features, labels).
    """
    rng, n_features = np.random.default_rng(random_state), len(rankings)

    @cache
    def correct(chosen: tuple[bool, ...]) -> np.ndarray:
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        classifier.fit(training[0][:, list(chosen)], training[1])
        return classifier.predict(held_out[0][:, list(chosen)]) == held_out[1]

    def curve(places: np.ndarray) -> np.ndarray:
        return np.array([correct(tuple(places <= last)) for last in range(n_features)])

    outcomes = {name: curve(places) for name, places in _ranks(rankings).items()}
    orders = [rng.permutation(n_features) for _ in range(N_RANDOM_ORDERS)]
    outcomes[RANDOM] = np.mean([curve(places) for places in orders], axis=0)
    return _summarised(outcomes)
