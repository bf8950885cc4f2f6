"""Judge rankings of latent features: by deleting their top features, and by keeping only them."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from latentbn.decisions.importance import Resampler, mean_interval
from latentbn.paper.abstraction import Abstraction
from latentbn.progress import progress
from latentbn.study.networks.records import validation_split
from latentbn.study.networks.training import RECIPES

RANDOM, ACROSS, WITHIN = "random", "across layers", "within layers"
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


def _curves(score: Callable[[tuple[bool, ...]], float], rankings: pd.DataFrame) -> Iterator[tuple]:
    """(scope, ranking, features taken, score), across all layers and inside each one.

    Inside a layer the scores are averaged over layers later, and random order is exact.
    """
    ranks, layers = _ranks(rankings), rankings.index.get_level_values("layer")
    for name, places in ranks.items():
        for count in range(1, len(rankings) + 1):
            yield ACROSS, name, count, score(tuple(places < count))
    for layer in layers.unique():
        own, columns = np.flatnonzero(layers == layer), np.arange(len(layers))
        for count in range(1, len(own)):  # All of a layer is the same for every ranking.
            tops = [(name, own[places[own].argsort()[:count]]) for name, places in ranks.items()]
            for name, top in tops + [(RANDOM, np.array(c)) for c in combinations(own, count)]:
                yield WITHIN, name, count, score(tuple(np.isin(columns, top)))


def judged(
    bn: Abstraction,
    rankings: pd.DataFrame,
    training: tuple[np.ndarray, np.ndarray],
    held_out: tuple[np.ndarray, np.ndarray],
    random_state: int,
) -> pd.DataFrame:
    """A row per test, scope, ranking and number of top features, with its `score` on `held_out`.

    `training` is (features, labels), and `held_out` (inputs, labels). Deletion scores the share of
    predictions changed, and retraining the accuracy of linear discriminant analysis.
    """
    resampler, features = Resampler(bn, held_out[0], random_state), bn.features(held_out[0])

    def changed(chosen: Any) -> float:
        return float(resampler.flipped(resampler.probabilities(np.array(chosen))).mean())

    @cache
    def accuracy(chosen: tuple[bool, ...]) -> float:
        classifier = LinearDiscriminantAnalysis().fit(training[0][:, list(chosen)], training[1])
        return float(np.mean(classifier.predict(features[:, list(chosen)]) == held_out[1]))

    rows = [("deletion", *row) for row in _curves(cache(changed), rankings)]
    rows += [("retraining", *row) for row in _curves(accuracy, rankings)]
    orders = resampler.rng.random(features.shape).argsort(axis=1)  # one per input
    for count in range(1, len(rankings) + 1):
        rows.append(("deletion", ACROSS, RANDOM, count, changed(orders < count)))
        kept = [accuracy(tuple(places < count)) for places in orders[:N_RANDOM_ORDERS]]
        rows.append(("retraining", ACROSS, RANDOM, count, np.mean(kept)))
    keys = ["test", "scope", "ranking", "n_features"]
    return pd.DataFrame(rows, columns=[*keys, "score"]).groupby(keys, sort=False).mean()


def fresh_rows(dataset: str, n_train: int, n_fit: int) -> np.ndarray:
    """Training images beyond the first `n_fit`, which no ranking was fitted or chosen on.

    For CIFAR-10 they are those that `latentbn train` kept back for validation.
    """
    if dataset == "mnist":
        return np.arange(n_fit, n_train)[::-1]
    held, _ = validation_split(n_train, RECIPES[dataset].seed)
    return held[held >= n_fit]
