"""Test inputs, which section 6 of the paper proposes: pick a few that cover much, or make new ones.

A new one is steered into what is not yet covered:

    x <- clip(x + step * sign(gradient of -distance(features(x), target)), x_seed +- eps)

A target is an interval of one feature, or a table cell: an interval of a feature and one of each
of its parents. Either is a box in feature space, and the nearest seed is moved towards it.
"""

import heapq
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentbn.decisions.gradients import FeatureGradients, in_form_of
from latentbn.decisions.importance import decision_importance, decisions
from latentbn.errors import InputError, require_choice, require_count
from latentbn.inputs.arrays import Inputs, spans
from latentbn.inputs.bounds import Bounds, as_bounds, require_within
from latentbn.models.forms import InputsLike
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.features import FeatureReader
from latentbn.paper.intervals import encode
from latentbn.paper.network import LayeredNetwork, refitted
from latentbn.progress import progress

N_DRAWS = 20_000
# A reach is a first-order guess, and bent features can go further.
REACH_FACTOR = 2.0
N_STEPS, FIRST_STEP, LAST_STEP = 25, 0.3, 0.05  # steps as shares of eps
MARGIN = 0.25  # of an interval's width: the aim lies this far inside it
MAX_SEEDS = 500  # Each costs a gradient per feature.
ROUND = 32  # attempts made at once; what one round covers, the next does not aim at


def code_reached_cells(network: LayeredNetwork, codes: np.ndarray) -> float:
    """The share of cells that hold an input, averaged over the tables with parents, if any."""
    tables = refitted(network, codes).tables_
    tables = [table for table in tables if table.parents] or tables
    return float(np.mean([np.mean(t.counts > 0) * len(t.seen) / t.n_combinations for t in tables]))


def _greedy_cover(items: np.ndarray, worth: np.ndarray, taken: list[int]) -> list[int]:
    """Extend `taken` by rows of `items`, the most valuable first, until every item is held."""
    worth = worth.copy()
    worth[items[taken]] = 0
    # Gains only fall, so a row's old gain bounds its new one and most are never looked at again.
    queue = [(-gain, row) for row, gain in enumerate(worth[items].sum(axis=1).tolist()) if gain]
    heapq.heapify(queue)
    while queue:
        promised, row = heapq.heappop(queue)
        gain = float(worth[items[row]].sum())
        if gain >= -promised * (1 - 1e-9):
            taken.append(row)
            worth[items[row]] = 0
        elif gain:
            heapq.heappush(queue, (-gain, row))
    return taken


def select_codes(network: LayeredNetwork, codes: np.ndarray, keep: str = "bfxcov") -> np.ndarray:
    """Row numbers of a few of the `codes` with the coverage of all, most useful first."""
    require_choice("coverage to keep", keep, ("bfcov", "bfxcov"))
    tables, taken = list(enumerate(network.tables_)), list[int]()
    intervals = [([node], 1 / table.counts.shape[1]) for node, table in tables]
    cells = [
        ([*table.parents, node], 1 / (table.n_combinations * table.counts.shape[1]))
        for node, table in tables
        if table.parents
    ]
    for kinds in [intervals, cells] if keep == "bfxcov" and cells else [intervals]:
        items, worth = [], list[float]()
        for columns, value in kinds:
            distinct, numbers = np.unique(codes[:, columns], axis=0, return_inverse=True)
            items.append(len(worth) + numbers.ravel())
            worth += [value] * len(distinct)
        taken = _greedy_cover(np.transpose(items), np.array(worth), taken)
    return np.array(taken)


def reached_cells(bn: Abstraction, x: InputsLike) -> float:
    """The share of a table's cells that hold an input, averaged over the nodes with parents.

    Unlike BFdCov it counts no empty cell as covered, so it never falls as inputs are added.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, in any form that `Abstraction.fit` takes.

    Returns
    -------
    float
        A share from 0 to 1.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> round(lb.reached_cells(bn, x[:1]) * 27, 6)  # One input is in one of 9 x 3 cells.
    1.0
    """
    codes = bn.transform(x)
    return code_reached_cells(bn.network_, codes)


def select_tests(bn: Abstraction, x: InputsLike, keep: str = "bfxcov") -> np.ndarray:
    """Pick a small part of some test inputs that has the coverage of them all.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    keep
        "bfcov" keeps the intervals that are reached, and "bfxcov" the table cells too.

    Returns
    -------
    numpy.ndarray
        Row numbers of `x`, the most useful first.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> few = lb.select_tests(bn, x, keep="bfcov")
    >>> len(few) < 10, lb.coverage(bn, x[few])["bfcov"].item()
    (True, 1.0)
    """
    codes = bn.transform(x)
    return select_codes(bn.network_, codes, keep)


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


def _as_eps(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        eps = np.broadcast_to(np.asarray(given, float), shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"eps must be a number, or an array that fits an input's shape {shape}."
        ) from error
    if not (np.isfinite(eps).all() and eps.min() >= 0 and eps.max() > 0):
        raise InputError("eps must be finite and above 0. Single values may have 0, to stay fixed.")
    return eps


def _value_range(inputs: Inputs, clip_values: Any) -> Bounds:
    batches = map(inputs.take, spans(len(inputs), 256))
    ends = np.concatenate([[batch.min(axis=0), batch.max(axis=0)] for batch in batches])
    if clip_values is None:
        axis = 0 if len(inputs.shape) == 1 else None  # A table's columns have their own units.
        return ends.min(axis), ends.max(axis)
    bounds = as_bounds(clip_values, inputs.shape, may_be_infinite=True)
    require_within(ends, bounds)
    return bounds


def _allowed(seeds: np.ndarray, eps: np.ndarray, ends: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bounds, rounded towards the seed so that float32 never exceeds `eps`."""
    low, high = (np.nextafter((seeds + by).astype(np.float32), seeds) for by in (-eps, eps))
    return np.maximum(low, ends[0]), np.minimum(high, ends[1])


def _weights(bn: Abstraction, seeds: Inputs, weights: Any, seed: int | None) -> np.ndarray:
    n_features = len(bn.feature_index_)
    if weights is None and len(seeds) == 1:  # There is no other input to resample from.
        return np.ones(n_features)
    if weights is None:
        weights = decision_importance(bn, seeds, random_state=seed)["decision"]
    weights = bn.in_feature_order(weights)
    if np.shape(weights) != (n_features,) or not np.isfinite(weights).all():
        raise InputError(f"Expected {n_features} finite weights, one per feature.")
    return np.asarray(weights, float)


def _reach(gradients: FeatureGradients, seeds: Inputs, eps: np.ndarray, ends: Any) -> np.ndarray:
    """To first order, how far each feature of each seed can move up or down."""
    reach = np.empty((len(seeds), gradients.n_features))
    for span in spans(len(seeds), gradients.batch_size):
        x = seeds.take(span)
        low, high = _allowed(x, eps, ends)
        for column in range(gradients.n_features):
            swing = np.abs(gradients.of_feature(x, column)) * (high - low) / 2
            reach[span, column] = swing.reshape(len(x), -1).sum(axis=1)
    return reach


def _report(bn: Abstraction, inputs: Inputs, new: np.ndarray, rows: list[tuple]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["seed", "layer", "component", "on_target", "gained"])
    before = after = np.empty(0, int)
    if len(new):
        both = Inputs(np.concatenate([inputs.take(table["seed"].to_numpy()), new]))
        before, after = np.split(decisions(bn, both)[1].argmax(axis=1), 2)
    return table.assign(before=before, after=after, changed=before != after)


def generate_tests(
    bn: Abstraction,
    x: InputsLike,
    eps: ArrayLike = 0.1,
    *,
    clip_values: tuple[ArrayLike, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    max_attempts: int = 1_000,
    return_report: bool = False,
    random_state: int | None = 0,
) -> np.ndarray | pd.DataFrame | tuple[np.ndarray | pd.DataFrame, pd.DataFrame]:
    """Make new inputs, each close to a given one, that add to the coverage of those given.

    It aims at uncovered intervals, and then at uncovered table cells. An attempt that covers
    nothing new is dropped.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        The inputs to start from.
    eps
        How far each value may move: one number, or one per value.
    clip_values
        The lowest and highest value. None is the range of `x`, per column for flat inputs.
    weights
        One per feature, which set the order of the aims. None is `decision_importance`.
    max_attempts
        The most inputs to try.
    return_report
        Whether to return a table too.
    random_state
        Seeds what is drawn at random.

    Returns
    -------
    numpy.ndarray or pandas.DataFrame
        The new inputs, in the form of `x`.
    pandas.DataFrame
        With `return_report`, a row per new input: its `seed` (a row of `x`), the `layer` and
        `component` aimed at, whether it is `on_target`, the intervals and cells `gained`, the
        model's prediction `before` and `after`, and whether that `changed`.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> new = lb.generate_tests(bn, x[:3], max_attempts=4)
    >>> lb.reached_cells(bn, np.vstack([x[:3], new])) > lb.reached_cells(bn, x[:3])
    True
    """
    if not isinstance(bn, Abstraction):
        raise InputError(f"Tests are generated for an Abstraction, not a {type(bn).__name__}.")
    require_count("max_attempts", max_attempts)
    inputs, rng = bn.checked_inputs(x), np.random.default_rng(random_state)
    if inputs.packing:
        raise InputError(f"Tests are generated from one array, not from the parts {inputs.shape}.")
    reader = FeatureReader(bn.form_, bn.input_shape_, bn.probes_, bn.extractors_)
    gradients, eps = FeatureGradients(reader, inputs), _as_eps(eps, inputs.shape)
    ends, features = _value_range(inputs, clip_values), reader.read(inputs)
    chosen = np.sort(rng.permutation(len(inputs))[:MAX_SEEDS])
    seeds = inputs.subset(chosen)
    groups = column_groups(bn.network_, _weights(bn, seeds, weights, random_state))
    reach = _reach(gradients, seeds, eps, ends)
    met = goals_met(encode(features, bn.cuts_), groups)
    candidates = goals_in_reach(features[chosen], reach, bn.cuts_, groups, rng)
    attempts = islice((pair for pair in candidates if pair[0] not in met), max_attempts)
    tests, rows, index = [], [], bn.feature_index_
    for batch in progress(iter(lambda: list(islice(attempts, ROUND)), []), "generating tests"):
        goals, numbers = [goal for goal, _ in batch], np.array([seed for _, seed in batch])
        start, box = seeds.take(numbers), boxes(goals, bn.cuts_)
        allowed = _allowed(start, eps, ends)
        moved, values = steer(
            gradients.values, gradients.of_sum, start, allowed, box, reach[numbers]
        )
        for test, codes, (goal, seed) in zip(moved, encode(values, bn.cuts_), batch, strict=True):
            own = goals_met(codes[None], groups)
            if gained := len(own - met):
                met |= own
                tests.append(test)
                rows.append((chosen[seed], *index[goal.columns[-1]], goal in own, gained))
    new = np.array(tests, np.float32).reshape(len(tests), *inputs.shape)
    given_back = in_form_of(x, inputs, new)
    return (given_back, _report(bn, inputs, new, rows)) if return_report else given_back
