"""One relevance per column, from the kernel parameters of the column's features.

The slides' relevance is κa / Σ κa. For a standardised feature, κa is the mean of ½ κa (x - z)² over
pairs of rows. But the Gaussian kernel sees only exp(-½ κa (x - z)²): once the groups of a yes/no
column are apart, the evidence is flat in κa, and the descent can leave it at any size. So a
discrete feature counts with the mean of 1 - exp(-½ κa (x - z)²). That is the same while κa is
small, and never exceeds the share of pairs that differ.
"""

import numpy as np

from latentbn.svm.kernels import GaussianKernel, Kernel

MOST_DISCRETE_VALUES = 10


def group_strengths(kernel: Kernel, x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Per feature of `x`, what it counts for; the features of one group share theirs equally."""
    strengths = kernel.kappa_a * x.var(axis=0)
    if not isinstance(kernel, GaussianKernel):
        return strengths
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        block = x[:, members]
        values, counts = np.unique(block, axis=0 if len(members) > 1 else None, return_counts=True)
        # A column that is mostly one value, such as an amount refunded, acts as a flag too.
        if len(members) > 1 or len(counts) <= MOST_DISCRETE_VALUES or 2 * counts.max() > len(x):
            alone = GaussianKernel(kernel.kappa_a[members], kappa_b=0)
            apart, shares = 1 - alone.matrix(values.reshape(len(counts), -1)), counts / len(x)
            strengths[members] = shares @ apart @ shares / len(members)
    return strengths
