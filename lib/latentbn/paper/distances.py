"""The ten distances d(P, Q) of section 4.2, between two vectors of probabilities.

l1 = sum |P - Q|        l2 = sqrt(sum (P - Q)^2)        linf = max |P - Q|
mae = mean |P - Q|      mse = mean (P - Q)^2            rmse = sqrt(mse)
cos = 1 - P.Q / (|P| |Q|)       corr = 1 - Pearson's r      af = 1 - R^2 = mse / var(P)
js = the Jensen-Shannon distance of P / sum P and Q / sum Q

Equation 1 of section 4.3 turns a distance per feature into importance weights:

w_f = exp(d_f) / sum over g of exp(d_g)
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import distance
from scipy.special import softmax

from latentbn.errors import InputError, require_choice

DISTANCES = ("l1", "l2", "linf", "js", "corr", "cos", "mse", "rmse", "mae", "af")
HEADLINE = ("l2", "cos", "af")  # those of Figure 6


def distances(
    reference: ArrayLike, other: ArrayLike, weights: ArrayLike | None = None
) -> pd.Series:
    """The paper's ten distances between two vectors of probabilities, position by position.

    js, corr and cos are SciPy's; af is 1 - R^2 of `other` as a prediction of `reference`. Equal
    vectors are at distance 0. Where a formula would divide by 0, corr, cos and af are 1 and js is
    its largest value, sqrt(ln 2).

    Parameters
    ----------
    reference
        The probabilities before a change.
    other
        Those after it, in a vector of the same length.
    weights
        A position with weight w counts w times.

    Returns
    -------
    pandas.Series
        l1, l2, linf, js, corr, cos, mse, rmse, mae and af.

    Examples
    --------
    >>> distances([0.5, 0.25], [0.25, 0.25])[["l1", "af"]].tolist()
    [0.25, 2.0]
    """
    p, q = np.asarray(reference, dtype=float), np.asarray(other, dtype=float)
    if p.shape != q.shape or p.ndim != 1 or not p.size:
        raise InputError(f"Expected two vectors of one length, not {p.shape} and {q.shape}.")
    if not np.all((p >= 0) & (q >= 0) & np.isfinite(p + q)):
        raise InputError("The vectors must hold probabilities: finite and not negative.")
    w = np.ones_like(p) if weights is None else np.asarray(weights, dtype=float)
    gap = np.abs(p - q)
    if not gap.any():
        return pd.Series(0.0, index=DISTANCES)
    mse = np.average(gap**2, weights=w)
    variance = np.average((p - np.average(p, weights=w)) ** 2, weights=w)
    nonzero = p.any() and q.any()
    p_varies, q_varies = (np.ptp(v) > 1e-12 * v.max() for v in (p, q))
    with np.errstate(invalid="ignore"):  # Rounding can leave SciPy a tiny negative to root.
        js = np.nan_to_num(distance.jensenshannon(w * p, w * q)) if nonzero else np.log(2) ** 0.5
    values = {
        "l1": w @ gap,
        "l2": np.sqrt(w @ gap**2),
        "linf": gap[w > 0].max(),
        "js": js,
        "corr": distance.correlation(p, q, w) if p_varies and q_varies else 1.0,
        "cos": distance.cosine(p, q, w) if nonzero else 1.0,
        "mse": mse,
        "rmse": np.sqrt(mse),
        "mae": np.average(gap, weights=w),
        "af": mse / variance if p_varies else 1.0,
    }
    return pd.Series(values, dtype=float)


def fallbacks(table: pd.DataFrame) -> pd.DataFrame:
    """Which cells of a table of distances are the fallback for a zero denominator.

    Each fallback needs a constant vector, which makes corr exactly 1. A vector of zeros makes cos
    1 as well, and a constant reference af.
    """
    ones = table.reindex(columns=DISTANCES) == 1
    marked = pd.DataFrame(False, table.index, list(DISTANCES))
    constant = ones["corr"]
    zeros = constant & ones["cos"]
    return marked.assign(corr=constant, cos=zeros, js=zeros, af=constant & ones["af"])


def weights(
    distances: ArrayLike | pd.DataFrame, normalisation: str = "softmax"
) -> np.ndarray | pd.Series | pd.DataFrame:
    """Equation 1, which turns distances into weights that add up to 1.

    Parameters
    ----------
    distances
        One distance per feature, or a table with a column of them for each kind of distance.
    normalisation
        "softmax" is the paper's w_f = exp(d_f) / sum exp(d), which depends on the distance's unit.
        "proportional" is w_f = d_f / sum d, which does not.

    Returns
    -------
    numpy.ndarray, pandas.Series or pandas.DataFrame
        The weights, in the form of `distances`.

    Examples
    --------
    >>> weights([0.0, np.log(3)]).round(2).tolist(), weights([1, 4], "proportional").tolist()
    ([0.25, 0.75], [0.2, 0.8])
    """
    require_choice("normalisation", normalisation, ("softmax", "proportional"))
    if isinstance(distances, pd.DataFrame):
        return distances.apply(weights, normalisation=normalisation)
    values = np.asarray(distances, dtype=float)
    if values.ndim != 1 or not values.size or not np.all(np.isfinite(values) & (values >= 0)):
        raise InputError("Expected one finite distance of 0 or more per feature.")
    proportional = normalisation == "proportional" and values.any()
    shares = values / values.sum() if proportional else softmax(values)
    if isinstance(distances, pd.Series):
        return pd.Series(shares, distances.index, name=distances.name)
    return shares
