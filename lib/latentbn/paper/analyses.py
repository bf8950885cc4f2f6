"""The paper's analyses of a fitted `Abstraction`: each formula, applied to a model's inputs."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentbn.models.forms import InputsLike
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.coverage import EPS, code_coverage, covered_intervals
from latentbn.paper.pairwise import code_pairwise
from latentbn.paper.sensitivity import Seed, Shift, code_floor, code_sensitivity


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


def pairwise(bn: Abstraction, x: InputsLike, random_state: Seed = 0) -> pd.DataFrame:
    """Table 2: how shifting one feature changes each feature's table.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, on which the tables are counted before and after each shift.
    random_state
        Seeds what is drawn at random.

    Returns
    -------
    pandas.DataFrame
        Mean squared differences, with a row per shifted feature and a column per table.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> float(lb.pairwise(bn, x).iloc[-1, 0])  # A late feature changes no earlier table.
    0.0
    """
    codes, index = bn.transform(x), bn.feature_index_
    matrix = code_pairwise(bn.network_, codes, random_state)
    return pd.DataFrame(matrix, index, index)


def coverage(
    bn: Abstraction, x: InputsLike, weights: ArrayLike | None = None, eps: float = EPS
) -> pd.Series:
    """How much of the Bayesian network some test inputs reach.

    BFCov is the mean share of a node's intervals that are covered. BFdCov is the mean, over nodes
    with parents, of the share of table cells that are covered or whose interval is not. It is
    therefore high for very few inputs, and falls before it rises: read `reached_cells` beside it.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    weights
        One per feature. They make both means weighted.
    eps
        An interval or a table cell is covered from this frequency on.

    Returns
    -------
    pandas.Series
        `bfcov`, `bfdcov`, and their product `bfxcov`.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> [round(lb.coverage(bn, x[:n])["bfcov"].item(), 2) for n in (1, 200)]
    [0.33, 1.0]
    """
    codes = bn.transform(x)
    return code_coverage(bn.network_, codes, bn.in_feature_order(weights), eps)


def uncovered(bn: Abstraction, x: InputsLike, eps: float = EPS) -> pd.DataFrame:
    """The intervals that some test inputs do not reach.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    eps
        An interval or a table cell is covered from this frequency on.

    Returns
    -------
    pandas.DataFrame
        A row per interval: its `layer`, `component` and number, and its `low` and `high` ends.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> len(lb.uncovered(bn, x[:1]))  # One input leaves two intervals of each feature.
    12
    """
    codes, rows = bn.transform(x), []
    covered = covered_intervals(bn.network_, codes, eps)
    for feature, cuts, reached in zip(bn.feature_index_, bn.cuts_, covered, strict=True):
        edges = [-np.inf, *cuts, np.inf]
        rows += [(*feature, k, edges[k], edges[k + 1]) for k in np.flatnonzero(~reached)]
    return pd.DataFrame(rows, columns=["layer", "component", "interval", "low", "high"])
