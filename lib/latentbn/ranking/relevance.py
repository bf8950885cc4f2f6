"""One relevance per column, from the kernel parameters of the column's features.

The slides' relevance is κa / Σ κa. For a standardised feature, κa is the mean of ½ κa (x - z)² over
pairs of rows. But the Gaussian kernel sees only exp(-½ κa (x - z)²): once the groups of a yes/no
column are apart, the evidence is flat in κa, and the descent can leave it at any size. So a
discrete feature counts with the mean of 1 - exp(-½ κa (x - z)²). That is the same while κa is
small, and never exceeds the share of pairs that differ. More levels make more pairs differ, so a
category is counted as if at most half did, as in an even yes/no column.
"""

import numpy as np

from latentbn.svm.kernels import GaussianKernel, Kernel

MOST_DISCRETE_VALUES = 10


def group_strengths(kernel: Kernel, x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Per feature of `x`, what it counts for; the features of one group share theirs equally."""
    strengths = kernel.kappa_a * x.var(axis=0)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        block, is_category = x[:, members], len(members) > 1
        values, counts = np.unique(block, axis=0 if is_category else None, return_counts=True)
        shares = counts / len(x)
        # A column that is mostly one value, such as an amount refunded, acts as a flag too.
        discrete = is_category or len(counts) <= MOST_DISCRETE_VALUES or shares.max() > 0.5
        if discrete and isinstance(kernel, GaussianKernel):
            alone = GaussianKernel(kernel.kappa_a[members], kappa_b=0)
            apart = 1 - alone.matrix(values.reshape(len(counts), -1))
            strengths[members] = shares @ apart @ shares / len(members)
        if is_category:
            strengths[members] *= 0.5 / max(0.5, 1 - float(shares @ shares))
    return strengths
