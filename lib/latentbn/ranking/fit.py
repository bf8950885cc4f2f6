"""A Bayesian SVM on one sample of a table, spoken of in the table's own columns."""

import numpy as np
import pandas as pd
from sklearn.base import clone

from latentbn.ranking.encoding import TableEncoder
from latentbn.ranking.relevance import group_strengths
from latentbn.svm.classifier import BayesianSVC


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
