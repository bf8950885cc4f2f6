"""The perturbation of section 3, and Algorithm 1 of section 4.2, which gives Table 1.

    random_shift(F_X, f) replaces interval k of feature f by k - 1 or k + 1, equally likely

    P_ref = Pr(F_X in B)
    for each feature f:
        P'_f = Pr(random_shift(F_X, f) in B)
        d_f = d(P_ref, P'_f)

An input has at most two shifted versions, one down and one up. Weighting the two by how often each
is drawn gives any number of repeats, and their limit, at the price of two.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import InputError, require_count
from latentbn.models.forms import InputsLike
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.distances import distances
from latentbn.paper.network import LayeredNetwork, refitted

Seed = int | np.random.Generator | None
Shift = Callable[[np.ndarray, int, int, np.random.Generator], np.ndarray]
LEAST_SHUFFLES, HIGHEST_QUANTILE = 19, 0.999


def shifted(codes: np.ndarray, column: int, n_intervals: int, steps: Any) -> np.ndarray:
    """Move by `steps` of 1 or -1; a step off either end goes to the single neighbour instead."""
    moved = np.array(codes, dtype=np.int64)
    if n_intervals > 1:
        target = moved[:, column] + steps
        off_the_end = (target < 0) | (target >= n_intervals)
        moved[:, column] = np.where(off_the_end, target - 2 * steps, target)
    return moved


def random_shift(
    codes: np.ndarray, column: int, n_intervals: int, random_state: Seed = None
) -> np.ndarray:
    """Move one feature of each input to a neighbouring interval, up or down at random.

    Parameters
    ----------
    codes
        Interval numbers, with a row per input and a column per node.
    column
        The feature to move.
    n_intervals
        That feature's number of intervals. At either end, the only neighbour is taken.
    random_state
        Seeds what is drawn at random.

    Returns
    -------
    numpy.ndarray
        A changed copy of `codes`.

    Examples
    --------
    >>> random_shift([[0, 0], [0, 2]], column=1, n_intervals=3).tolist()
    [[0, 1], [0, 1]]
    """
    steps = np.random.default_rng(random_state).choice([-1, 1], len(codes))
    return shifted(codes, column, n_intervals, steps)


def _own_shift(
    shift: Shift, network: LayeredNetwork, codes: np.ndarray, column: int, rng: np.random.Generator
) -> np.ndarray:
    """The probabilities after a user's shift, which gets a copy since it may work in place."""
    moved = np.asarray(shift(np.array(codes), column, int(network.sizes[column]), rng))
    try:
        if moved.shape != np.shape(codes):
            raise InputError(f"Their shape is {moved.shape}, where {np.shape(codes)} was given.")
        return network.probability(moved)
    except InputError as error:
        raise InputError(f"shift returned wrong codes for column {column}. {error}") from error


def code_sensitivity(
    network: LayeredNetwork,
    codes: np.ndarray,
    repeats: int | None = None,
    random_state: Seed = None,
    shift: Shift | None = None,
) -> pd.DataFrame:
    """A row per feature and a column per distance. `repeats=None` is the limit of many."""
    if not (shift is None or callable(shift)):
        raise InputError(
            f"shift must be a function (codes, column, n_intervals, rng), not {shift!r}."
        )
    if repeats is not None:
        require_count("repeats", repeats, 1)
    rng, reference, rows = np.random.default_rng(random_state), network.probability(codes), []
    for column, size in enumerate(network.sizes):
        if shift:
            count = repeats or 1
            after = np.hstack(
                [_own_shift(shift, network, codes, column, rng) for _ in range(count)]
            )
            rows.append(distances(np.tile(reference, count), after, np.full(len(after), 1 / count)))
            continue
        down, up = (network.probability(shifted(codes, column, size, step)) for step in (-1, 1))
        # Repeats only decide how often each input goes up, so that count is all that is drawn.
        share_up = np.full(len(codes), 0.5)
        if repeats is not None:
            share_up = rng.binomial(repeats, share_up) / repeats
        weights = np.concatenate([1 - share_up, share_up])
        drawn = weights > 0
        pairs = np.tile(reference, 2)[drawn], np.concatenate([down, up])[drawn]
        rows.append(distances(*pairs, weights[drawn]))
    return pd.DataFrame(rows)


def code_floor(
    network: LayeredNetwork,
    codes: np.ndarray,
    quantile: float = 0.95,
    random_state: Seed = 0,
    n_fitted: int = 0,
    shift: Shift | None = None,
) -> pd.DataFrame:
    """`code_sensitivity` with every column shuffled on its own, as a quantile over shuffles.

    The tables are counted anew each time, on `n_fitted` rows if `codes` has fewer.
    """
    if not (isinstance(quantile, float | np.floating) and 0 < quantile <= HIGHEST_QUANTILE):
        raise InputError(
            f"quantile must be above 0 and at most {HIGHEST_QUANTILE}, not {quantile!r}."
        )
    rng, tables = np.random.default_rng(random_state), []
    rows = np.resize(codes, (max(n_fitted, len(codes)), codes.shape[1]))
    # One more shuffle exceeds the k-th least of n with probability 1 - k / (n + 1): Weibull's rule.
    for _ in range(max(LEAST_SHUFFLES, math.ceil(round(quantile / (1 - quantile), 6)))):
        untied = rng.permuted(rows, axis=0)
        tables.append(
            code_sensitivity(refitted(network, untied), untied[: len(codes)], None, rng, shift)
        )
    floor = np.quantile(tables, quantile, axis=0, method="weibull")
    return pd.DataFrame(floor, columns=tables[0].columns)


def sensitivity(
    bn: Abstraction,
    x: InputsLike,
    repeats: int | None = None,
    random_state: Seed = None,
    shift: Shift | None = None,
) -> pd.DataFrame:
    """Algorithm 1: how far the inputs' probabilities move when one feature is shifted.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs. The paper uses those that `bn` was fitted on.
    repeats
        1 is the algorithm as printed. None is the exact limit of many repeats, in which each input
        goes up and down with weight one half. L1 and L2 always mean one pass over `x`.
    random_state
        Seeds what is drawn at random.
    shift
        Your own perturbation in place of `random_shift`: a function `(codes, column, n_intervals,
        rng)` that returns changed codes. It has no exact limit, so `repeats=None` then means 1.

    Returns
    -------
    pandas.DataFrame
        A row per feature, and a column for each of the ten distances.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> lb.sensitivity(bn, x).shape
    (6, 10)
    """
    codes = bn.transform(x)
    table = code_sensitivity(bn.network_, codes, repeats, random_state, shift)
    return table.set_axis(bn.feature_index_)


def sensitivity_floor(
    bn: Abstraction,
    x: InputsLike,
    quantile: float = 0.95,
    random_state: Seed = 0,
    shift: Shift | None = None,
) -> pd.DataFrame:
    """What `sensitivity` gives by chance, to features that have no ties to each other at all.

    Each feature's intervals are shuffled among the inputs, the tables are counted again, and
    Algorithm 1 runs on those. A distance at or below its floor is no sign that a feature matters.
    Read `cos` first. `corr` and `af` divide by the spread of the probabilities, which without ties
    is all noise, so their floors stay high however many inputs there are.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        The inputs that `bn` was fitted on, or some of them.
    quantile
        The share of shuffles that stay below the floor. 0.95 takes 19 shuffles, and 0.99 takes 99.
    random_state
        Seeds what is drawn at random.
    shift
        As for `sensitivity`.

    Returns
    -------
    pandas.DataFrame
        A row per feature, and a column for each of the ten distances.

    Examples
    --------
    >>> import latentbn as lb
    >>> values = np.random.default_rng(0).normal(size=(2000, 1))
    >>> x = lb.Activations({"first": values, "its copy": values})
    >>> bn = lb.Abstraction(None, n_features=1, n_intervals=3).fit(x)
    >>> (lb.sensitivity(bn, x)["cos"] > lb.sensitivity_floor(bn, x)["cos"]).tolist()
    [True, True]
    """
    table = code_floor(bn.network_, bn.transform(x), quantile, random_state, bn.n_inputs_, shift)
    return table.set_axis(bn.feature_index_)
