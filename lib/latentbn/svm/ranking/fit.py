"""One relevance per column, from the kernel parameters of the column's features.

The slides' relevance is κa / Σ κa. For a standardised feature, κa is the mean of ½ κa (x - z)² over
pairs of rows. But the Gaussian kernel sees only exp(-½ κa (x - z)²): once the groups of a yes/no
column are apart, the evidence is flat in κa, and the descent can leave it at any size. So a
discrete feature counts with the mean of 1 - exp(-½ κa (x - z)²). That is the same while κa is
small, and never exceeds the share of pairs that differ. More levels make more pairs differ, so a
category is counted as if at most half did, as in an even yes/no column.
"""

import numpy as np
import pandas as pd
from sklearn.base import clone

from latentbn.svm.classifier import BayesianSVC
from latentbn.svm.kernels import GaussianKernel, Kernel
from latentbn.svm.ranking.encoding import TableEncoder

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


class SampleFit:
    """Encodes the sample and fits a copy of `model`. `weights` has one entry per class."""

    def __init__(
        self, model: BayesianSVC, sample: pd.DataFrame, codes: np.ndarray, weights: np.ndarray
    ) -> None:
        self.encoder = TableEncoder().fit(sample)
        x = self.encoder.transform(sample)
        self.model = clone(model).set_params(standardize=False, groups=self.encoder.groups_)
        self.model.fit(x, codes)
        self.class_shares = np.bincount(codes) / len(codes)
        self.columns = self.encoder.columns_[self.model.varying_]  # of each feature in the kernel
        by_problem = [self._relevances(problem) for problem in range(len(self.model.posteriors_))]
        self.relevances = np.average(by_problem, 0, weights if len(weights) > 2 else None)

    def _relevances(self, problem: int) -> np.ndarray:
        groups = self.encoder.groups_[self.model.varying_]
        by_start = []
        for minimum in self.model.posteriors_[problem].minima:
            strengths = group_strengths(minimum.latent.kernel, minimum.latent.x, groups)
            totals = np.bincount(self.columns, strengths, len(self.encoder.names_))
            by_start.append(totals / totals.sum())
        return np.mean(by_start, axis=0)

    def features(self, rows: pd.DataFrame) -> np.ndarray:
        """The rows as the kernel sees them."""
        x = (self.encoder.transform(rows) - self.model.offset_) / self.model.scale_
        return x[:, self.model.varying_]

    def latent(self, features: np.ndarray) -> np.ndarray:
        """The most probable f for each row and class, at each problem's best minimum."""
        best = [each.minima[each.weights.argmax()] for each in self.model.posteriors_]
        f = np.column_stack([minimum.latent.mean(features) for minimum in best])
        return np.hstack([-f, f]) if len(best) == 1 else f
