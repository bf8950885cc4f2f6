"""Equation 1 of section 4.3, which turns Algorithm 1's distances into importance weights.

w_f = exp(d_f) / sum over g of exp(d_g)
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from latentbn.errors import InputError, require_choice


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
