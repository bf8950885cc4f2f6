"""Class by class: what the decision rests on, and where in the input that comes from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.decision_network import DecisionNetwork
from latentbn.inputs.arrays import Inputs
from latentbn.method.hot_spot import HotSpot, hot_spot
from latentbn.models.tap import Tap
from latentbn.progress import progress

MAX_CLASSES, N_FEATURES, N_TYPICAL = 20, 3, 6
# Each map costs 12 gradients. Together they cost about as much as ranking the features does.
MAPS_IN_ALL, MAPS_PER_CLASS = 200, 40
MAX_MISSED = 0.5  # of the feature's change
SHORTCUT_EFFECT = 0.25  # of the predictions
SHORTCUT_SHARE, SHORTCUT_INPUTS, SHORTCUT_POSITIONS = 0.45, 10, 10


@dataclass(frozen=True)
class Shortcut:
    """What the model does when the region that a class rests on is changed."""

    lost: tuple[int, int]  # of the class's inputs, with the mean input's values there: (n, of)
    won: tuple[int, int]  # of other inputs, with this class's values there


@dataclass(frozen=True)
class ClassProfile:
    """One predicted class. `maps` has the attributions of `shown`, by its top feature.

    Their sign is turned so that positive values lead towards the class.
    """

    number: int
    features: pd.DataFrame  # the most important ones: `importance`, and whether the class is `high`
    shown: Inputs  # a random sample of its inputs, the most typical first
    maps: np.ndarray | None
    spot: HotSpot | None
    shortcut: Shortcut | None


def is_searched(maps: np.ndarray) -> bool:
    """Whether there are enough maps, with enough positions, to call a region fixed and small."""
    return len(maps) >= SHORTCUT_INPUTS and maps[0].size >= SHORTCUT_POSITIONS


def _maps(network: DecisionNetwork, inputs: Inputs, feature: Any) -> np.ndarray | None:
    """Attributions from the fewest steps; None if they do not add up, as in a model that rounds."""
    maps = network.attribution(inputs, feature, tolerance=np.inf)
    column = network.feature_index_.get_loc(feature)
    change = network.features(inputs)[:, column] - network.baseline_features_[column]
    missed = maps.reshape(len(maps), -1).sum(axis=1) - change
    return maps if np.abs(missed).sum() <= MAX_MISSED * np.abs(change).sum() else None


def _tried(
    network: DecisionNetwork, number: int, own: Inputs, others: Inputs, spot: HotSpot
) -> Shortcut | None:
    """None unless the model's predictions depend on the spot.

    A class that shares its top feature with a marked one has a hot spot where the mark is absent.
    """
    x, rest = own.take(slice(None)), others.take(slice(None))
    covered = np.where(spot.mask, network.baseline_, x)
    pasted = np.where(spot.mask, x[np.arange(len(rest)) % len(x)], rest)
    tap = Tap(network.form_, own.shape, [network.head_])
    is_class = tap.read(Inputs(np.concatenate([covered, pasted])))[0].argmax(axis=1) == number
    lost, won = int(np.sum(~is_class[: len(x)])), int(np.sum(is_class[len(x) :]))
    confirmed = max(lost / len(x), won / len(rest)) >= SHORTCUT_EFFECT
    return Shortcut((lost, len(x)), (won, len(rest))) if confirmed else None


def class_profiles(
    network: DecisionNetwork, x: Any, predicted: np.ndarray, random_state: int | None = 0
) -> list[ClassProfile]:
    """The profiles of the classes that the model `predicted` most on `x`, in class order."""
    inputs, rng = network.checked_inputs(x), np.random.default_rng(random_state)
    importance, counts = network.importance(inputs), np.bincount(predicted)
    values = network.features(inputs) / np.where(network.spreads_ > 0, network.spreads_, 1)
    numbers = np.sort(np.argsort(-counts, kind="stable")[: min(MAX_CLASSES, np.sum(counts > 0))])
    per_class, profiles = min(MAPS_PER_CLASS, MAPS_IN_ALL // len(numbers)), []
    has_gradient = network.has_gradient()
    for number in progress(numbers.tolist(), "mapping classes"):
        own = predicted == number
        centre = np.median(values[own], axis=0)
        table = pd.DataFrame({"importance": importance[number]})
        table["high"] = values[own].mean(axis=0) >= values.mean(axis=0)
        table = table[table["importance"] > 0].nlargest(N_FEATURES, "importance")
        if table.empty:  # Every input is of this class, or every feature is constant.
            continue
        rows = rng.permutation(np.flatnonzero(own))[:per_class]
        shown = inputs.subset(rows[np.argsort(np.linalg.norm(values[rows] - centre, axis=1))])
        maps = _maps(network, shown, table.index[0]) if has_gradient else None
        spot = shortcut = None
        if maps is not None:
            maps *= 1 if table["high"].iloc[0] else -1
            spot = hot_spot(maps.mean(axis=0))
            if is_searched(maps) and spot.share >= SHORTCUT_SHARE:
                others = inputs.subset(rng.permutation(np.flatnonzero(~own))[:MAPS_PER_CLASS])
                shortcut = _tried(network, number, shown, others, spot)
        profiles.append(ClassProfile(number, table, shown, maps, spot, shortcut))
    return profiles
