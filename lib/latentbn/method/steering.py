"""Test generation, which section 6 proposes: steer inputs into what is not yet covered.

    x <- clip(x + step * sign(gradient of -distance(features(x), target)), x_seed +- eps)

A target is an interval of one feature, or a table cell: an interval of a feature and one of each
of its parents. Either is a box in feature space, and the nearest seed is moved towards it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from latentbn.method.intervals import encode
from latentbn.method.network import LayeredNetwork

N_DRAWS = 20_000
# A reach is a first-order guess, and bent features can go further.
REACH_FACTOR = 2.0
N_STEPS, FIRST_STEP, LAST_STEP = 25, 0.3, 0.05  # steps as shares of eps
MARGIN = 0.25  # of an interval's width: the aim lies this far inside it


class Goal(NamedTuple):
    """Some features' columns, the node's own last, and an interval number for each."""

    columns: tuple[int, ...]
    intervals: tuple[int, ...]


def column_groups(network: LayeredNetwork, weights: np.ndarray) -> list[tuple[int, ...]]:
    """The columns of each feature, and then those of each table, the most important first."""
    nodes = np.argsort(-weights, kind="stable").tolist()
    tables = [(*network.tables_[node].parents, node) for node in nodes]
    return [(node,) for node in nodes] + [columns for columns in tables if len(columns) > 1]


def goals_met(codes: np.ndarray, groups: Sequence[tuple[int, ...]]) -> set[Goal]:
    """The intervals and cells that hold one of these rows of codes."""
    return {Goal(group, tuple(row)) for group in groups for row in codes[:, group].tolist()}


def goals_in_reach(
    features: np.ndarray,
    reach: np.ndarray,
    cuts: Sequence[np.ndarray],
    groups: Sequence[tuple[int, ...]],
    rng: np.random.Generator,
) -> list[tuple[Goal, int]]:
    """(goal, nearest seed) pairs, group by group and the nearest first.

    `reach` says how far each seed's features can move. The cells are far too many to list, so
    they are found by drawing points within that reach.
    """
    seeds = rng.integers(len(features), size=N_DRAWS)
    moves = rng.uniform(-1, 1, (N_DRAWS, features.shape[1])) * rng.random((N_DRAWS, 1))
    codes = encode(features[seeds] + REACH_FACTOR * moves * reach[seeds], cuts)
    goals = []
    for group in groups:
        nearest_first = np.argsort(np.linalg.norm(moves[:, group], axis=1))
        _, firsts = np.unique(codes[nearest_first][:, group], axis=0, return_index=True)
        for draw in nearest_first[np.sort(firsts)]:
            goals.append((Goal(group, tuple(codes[draw, group].tolist())), int(seeds[draw])))
    return goals


def boxes(goals: Sequence[Goal], cuts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The (goals, features) lower and upper bounds; infinite where a feature is free."""
    edges = [np.array([-np.inf, *own, np.inf]) for own in cuts]
    low, high = (np.full((len(goals), len(cuts)), end) for end in (-np.inf, np.inf))
    for row, goal in enumerate(goals):
        for column, interval in zip(*goal, strict=True):
            low[row, column], high[row, column] = edges[column][interval : interval + 2]
    return low, high


def steer(
    read: Callable[[np.ndarray], np.ndarray],
    gradient: Callable[[np.ndarray, np.ndarray], np.ndarray],
    seeds: np.ndarray,
    allowed: tuple[np.ndarray, np.ndarray],
    box: tuple[np.ndarray, np.ndarray],
    reach: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Move each seed, within the `allowed` values, until its features lie in its `box`.

    `read` gives features, and `gradient` that of their weighted sum. Returns inputs and features.
    """
    x, (low, high), reach = seeds.copy(), box, np.maximum(reach, 1e-12)
    margin = MARGIN * np.minimum(high - low, reach)
    features, rows = read(x).copy(), np.arange(len(x))
    for step in np.geomspace(FIRST_STEP, LAST_STEP, N_STEPS):
        # A little inside, so that rounding in another batch cannot undo it.
        short = (features < low + margin / 10) | (features > high - margin / 10)
        if not len(rows := rows[short[rows].any(axis=1)]):
            break
        pull = ((np.clip(features, low + margin, high - margin) - features) / reach**2)[rows]
        pull /= np.abs(pull).max(axis=1, keepdims=True)
        floor, ceiling = allowed[0][rows], allowed[1][rows]
        move = step * (ceiling - floor) / 2 * np.sign(gradient(x[rows], pull.astype(np.float32)))
        x[rows] = np.clip(x[rows] + move.astype(np.float32), floor, ceiling)
        features[rows] = read(x[rows])
    return x, features
