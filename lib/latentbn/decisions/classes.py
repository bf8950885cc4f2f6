"""Class by class: what the decision rests on, where in the input that is, and where it errs.

A class may rest on one small fixed region of the input, its hot spot:

    share = max over small regions R of  sum over R of m+  /  sum over the input of m+

where m is the class's mean attribution map and m+ its positive part. What moves from input to
input is spread out by the mean, so only a fixed region can hold a large share.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.ndimage import uniform_filter

from latentbn.decisions.network import DecisionNetwork
from latentbn.inputs.arrays import Inputs
from latentbn.models.tap import Tap
from latentbn.paper.intervals import interval_names
from latentbn.progress import progress

REGION_SHARE = 1 / 32  # of the positions: 5 x 5 of 28 x 28 pixels
MAX_CHANNELS = 4  # A shorter axis counts colours or sensors, and no region divides it.
FAINT = 0.15  # of the region's peak
MAX_CLASSES, N_FEATURES, N_TYPICAL = 20, 3, 6
# Each map costs 12 gradients. Together they cost about as much as ranking the features does.
MAPS_IN_ALL, MAPS_PER_CLASS = 200, 40
MAX_MISSED = 0.5  # of the feature's change
SHORTCUT_EFFECT = 0.25  # of the predictions
SHORTCUT_SHARE, SHORTCUT_INPUTS, SHORTCUT_POSITIONS = 0.45, 10, 10
LEVEL = 0.05


class HotSpot(NamedTuple):
    """A mask in the shape of one input, and its share of the positive mean attribution."""

    mask: np.ndarray
    share: float


def hot_spot(mean_map: np.ndarray) -> HotSpot:
    """The small region that holds most: a box, or in a flat input any few columns."""
    channels = [axis for axis, size in enumerate(mean_map.shape) if size <= MAX_CHANNELS]
    channels = channels if len(channels) < mean_map.ndim else []
    positive = np.maximum(mean_map.sum(tuple(channels), float, keepdims=True), 0)
    mask = np.zeros(positive.shape, bool)
    if positive.ndim == 1:
        mask[np.argsort(-positive)[: max(1, int(REGION_SHARE * len(mask)))]] = True
    else:
        fraction = REGION_SHARE ** (1 / (positive.ndim - len(channels)))
        sides = [max(1, round(fraction * size)) for size in positive.shape]
        sums = uniform_filter(positive, sides, mode="constant")
        corner = np.array(np.unravel_index(sums.argmax(), sums.shape)) - np.array(sides) // 2
        mask[tuple(map(slice, corner.clip(0), corner + sides))] = True
    mask &= positive >= FAINT * positive[mask].max()
    if positive.ndim > 1:  # the smallest box around what is left
        mask[tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(mask))] = True
    share = float(positive[mask].sum() / (positive.sum() or 1))
    return HotSpot(np.broadcast_to(mask, mean_map.shape), share)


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
    truth: np.ndarray | None = None  # of `shown`, in which the model's mistakes then come last


def is_searched(maps: np.ndarray) -> bool:
    """Whether there are enough maps, with enough positions, to call a region fixed and small."""
    return len(maps) >= SHORTCUT_INPUTS and maps[0].size >= SHORTCUT_POSITIONS


def _maps(network: DecisionNetwork, inputs: Inputs, feature: Any) -> np.ndarray | None:
    """Attributions from the fewest steps; None if they do not add up, as in a model that rounds."""
    maps: Any = network.attribution(inputs, feature, tolerance=np.inf)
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
    network: DecisionNetwork,
    x: Any,
    predicted: np.ndarray,
    random_state: int | None = 0,
    truth: np.ndarray | None = None,
) -> list[ClassProfile]:
    """The profiles of the classes that the model `predicted` most on `x`, in class order."""
    inputs, rng = network.checked_inputs(x), np.random.default_rng(random_state)
    importance, counts = network.importance(inputs), np.bincount(predicted)
    values = network.features(inputs) / np.where(network.spreads_ > 0, network.spreads_, 1)
    numbers = np.sort(np.argsort(-counts, kind="stable")[: min(MAX_CLASSES, np.sum(counts > 0))])
    per_class, profiles = min(MAPS_PER_CLASS, MAPS_IN_ALL // len(numbers)), []
    has_gradient = not inputs.packing and network.has_gradient()
    for number in progress(numbers.tolist(), "mapping classes"):
        own = predicted == number
        centre = np.median(values[own], axis=0)
        table = pd.DataFrame({"importance": importance[number]})
        table["high"] = values[own].mean(axis=0) >= values.mean(axis=0)
        table = table[table["importance"] > 0].nlargest(N_FEATURES, "importance")
        if table.empty:  # Every input is of this class, or every feature is constant.
            continue
        rows = rng.permutation(np.flatnonzero(own))[:per_class]
        rows = rows[np.argsort(np.linalg.norm(values[rows] - centre, axis=1))]
        if truth is not None:
            rows = rows[np.argsort(truth[rows] != number, kind="stable")]
        shown, labels = inputs.subset(rows), None if truth is None else truth[rows]
        maps = _maps(network, shown, table.index[0]) if has_gradient else None
        spot = shortcut = None
        if maps is not None:
            maps *= 1 if table["high"].iloc[0] else -1
            spot = hot_spot(maps.mean(axis=0))
            if is_searched(maps) and spot.share >= SHORTCUT_SHARE:
                others = inputs.subset(rng.permutation(np.flatnonzero(~own))[:MAPS_PER_CLASS])
                shortcut = _tried(network, number, shown, others, spot)
        profiles.append(ClassProfile(number, table, shown, maps, spot, shortcut, labels))
    return profiles


def class_accuracy(truth: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    """Per true class: `inputs`, those `correct`, and the class it is most often `mistaken_for`."""
    table = pd.DataFrame({"truth": truth, "predicted": predicted, "correct": truth == predicted})
    wrong = table[~table["correct"]].groupby("truth")["predicted"].agg(lambda p: p.mode()[0])
    counts = table.groupby("truth")["correct"].agg(inputs="size", correct="sum")
    return counts.assign(mistaken_for=wrong.reindex(counts.index, fill_value=-1))


def error_intervals(network: DecisionNetwork, codes: np.ndarray, wrong: np.ndarray) -> pd.DataFrame:
    """The intervals with more errors than chance puts there, the clearest first.

    `p_value` is Fisher's exact test, one-sided, with Bonferroni's correction for all intervals.
    """
    rows = []
    for feature, cuts, column in zip(network.feature_index_, network.cuts_, codes.T, strict=True):
        counts = (np.bincount(own, minlength=len(cuts) + 1) for own in (column, column[wrong]))
        rows += [(*feature, *row) for row in zip(interval_names(cuts), *counts, strict=True)]
    table = pd.DataFrame(rows, columns=["layer", "component", "interval", "inputs", "errors"])
    chance = stats.hypergeom.sf(table["errors"] - 1, len(wrong), wrong.sum(), table["inputs"])
    table["p_value"] = chance * len(table)
    return table[table["p_value"] <= LEVEL].sort_values("p_value", kind="stable")
