"""The ten distances d(P, Q) of section 4.2, between two vectors of probabilities.

l1 = sum |P - Q|        l2 = sqrt(sum (P - Q)^2)        linf = max |P - Q|
mae = mean |P - Q|      mse = mean (P - Q)^2            rmse = sqrt(mse)
cos = 1 - P.Q / (|P| |Q|)       corr = 1 - Pearson's r      af = 1 - R^2 = mse / var(P)
js = the Jensen-Shannon distance of P / sum P and Q / sum Q
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import distance

from latentbn.errors import InputError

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
    reference, other
        Two vectors of one length.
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
