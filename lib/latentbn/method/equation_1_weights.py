"""Equation 1 of section 4.3, which turns Algorithm 1's distances into importance weights.

w_f = exp(d_f) / sum over g of exp(d_g)
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from latentbn.errors import InputError, require_choice


def weights(distances: Any, normalisation: str = "softmax") -> Any:
    """Equation 1, w_f = exp(d_f) / sum exp(d), for a Series, an array or each column of a table.

    The softmax depends on the distance's unit. `normalisation="proportional"` gives
    w_f = d_f / sum d, which does not.

    >>> weights([1.0, 3.0], "proportional").tolist()
    [0.25, 0.75]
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
