"""Algorithm 1, the feature sensitivity analysis of section 4.2. It gives Table 1.

    P_ref = Pr(F_X in B)
    for each feature f:
        P'_f = Pr(random_shift(F_X, f) in B)
        d_f = d(P_ref, P'_f)

An input has at most two shifted versions, one down and one up. Weighting the two by how often each
is drawn gives any number of repeats, and their limit, at the price of two.
"""

import numpy as np
import pandas as pd

from latentbn.errors import require_count
from latentbn.method.distances import distances
from latentbn.method.network import LayeredNetwork
from latentbn.method.random_shift import Seed, shifted


def sensitivity(
    network: LayeredNetwork,
    codes: np.ndarray,
    repeats: int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """A row per feature and a column per distance. `repeats=None` is the limit of many."""
    if repeats is not None:
        require_count("repeats", repeats, 1)
    rng, reference, rows = np.random.default_rng(random_state), network.probability(codes), []
    for column, size in enumerate(network.sizes):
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
