"""Choose the rows of each fit, read a relevance per column from it, and judge it on other rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, norm, rankdata
from sklearn.base import clone

from latentbn.svm.classifier import BayesianSVC
from latentbn.svm.kernels import GaussianKernel, Kernel
from latentbn.svm.laplace import trigonometric_likelihood
from latentbn.svm.ranking.encoding import TableEncoder

MOST_DISCRETE_VALUES = 10
FEWEST_FITS, MOST_FITS = 5, 10
MOST_HELD_OUT = 2_000
CHANCE = 0.5
LEVEL = 0.01  # of the test against chance
FALSE_DISCOVERIES = 0.05  # the share of noise to expect among the columns that pass
MOST_SHUFFLED = 100
# A row that judges one fit helps to make another, so each pair of rows can count twice.
DEPENDENCE = 2.0


class Split(NamedTuple):
    """Row numbers for one fit."""

    sample: np.ndarray
    held_out: np.ndarray


def sample_size(n_columns: int) -> int:
    """Rows per fit. Time grows with their cube, but a wide table needs more of them."""
    return int(np.clip(4 * n_columns, 1_000, 2_000))


def class_quotas(available: np.ndarray, size: int) -> np.ndarray:
    """How many rows each class gives to a sample of at most `size`.

    A quarter of the sample is shared out equally, so that a rare class is not left with a handful
    of rows. The rest goes by the classes' sizes.
    """
    if available.sum() <= size:
        return available
    assured = np.minimum(available, max(size // (4 * len(available)), 1))
    left = np.cumsum(available - assured)
    return assured + np.diff(left * (size - assured.sum()) // left[-1], prepend=0)


def shuffled_classes(codes: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Each class's row numbers, in a random order that does not depend on the classes' names."""
    order = random.permutation(len(codes))
    return [order[codes[order] == code] for code in range(codes.max() + 1)]


def stratified_sample(classes: list[np.ndarray], size: int) -> np.ndarray:
    """The first rows of each class, `size` in all."""
    quotas = class_quotas(np.array([len(rows) for rows in classes]), size)
    return np.sort(np.concatenate([rows[:n] for rows, n in zip(classes, quotas, strict=True)]))


def splits(codes: np.ndarray, size: int, random: np.random.Generator) -> list[Split]:
    """Cut each class into folds. A fit holds one out, and samples the rows that follow it.

    On a short table this is five-fold cross-validation. On a long one the samples overlap as
    little as they can. No row is held out twice, and a class's only row never is.
    """
    n_fits = int(np.clip(np.ceil(len(codes) / size), FEWEST_FITS, MOST_FITS))
    classes = [np.array_split(rows, n_fits) for rows in shuffled_classes(codes, random)]
    alone = np.bincount(codes) == 1
    result = []
    for fit in range(n_fits):
        held_out, others = [], []
        for folds, is_alone in zip(classes, alone, strict=True):
            held_out.append(folds[fit][:0] if is_alone else folds[fit])
            others.append(np.concatenate(folds if is_alone else folds[fit + 1 :] + folds[:fit]))
        sample = stratified_sample(others, size)
        result.append(Split(sample, stratified_sample(held_out, MOST_HELD_OUT)))
    return result


def group_strengths(kernel: Kernel, x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Per feature of `x`, what it counts for; the features of one group share theirs equally.

    The slides' relevance is κa / Σ κa. For a standardised feature, κa is the mean of ½ κa (x - z)²
    over pairs of rows. But the Gaussian kernel sees only exp(-½ κa (x - z)²): once the groups of a
    yes/no column are apart, the evidence is flat in κa, and the descent can leave it at any size.
    So a discrete feature counts with the mean of 1 - exp(-½ κa (x - z)²). That is the same while κa
    is small, and never exceeds the share of pairs that differ. More levels make more pairs differ,
    so a category is counted as if at most half did, as in an even yes/no column.
    """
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
        self.factors = np.ones(len(self.encoder.columns_))
        numbers = sample.loc[:, self.encoder.is_number_].astype(float)  # the first features
        counts = np.flatnonzero((numbers == 0).mean() > 0.5)
        if sample.shape[1] > len(sample) and len(counts):  # They share a scale, as in BayesianSVC.
            spreads = numbers.iloc[:, counts].std().to_numpy()
            self.factors[counts] = spreads / np.sqrt(np.mean(spreads**2))
        x = self.encoder.transform(sample) * self.factors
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
        x = (self.encoder.transform(rows) * self.factors - self.model.offset_) / self.model.scale_
        return x[:, self.model.varying_]

    def latent(self, features: np.ndarray) -> np.ndarray:
        """The most probable f for each row and class, at each problem's best minimum."""
        best = [each.minima[each.weights.argmax()] for each in self.model.posteriors_]
        f = np.column_stack([minimum.latent.mean(features) for minimum in best])
        return np.hstack([-f, f]) if len(best) == 1 else f


class HeldOutTrial(NamedTuple):
    """What one fit's held-out rows say."""

    codes: np.ndarray
    latent: np.ndarray  # rows x classes
    harm: np.ndarray  # rows x columns: the rise in loss when a shuffled copy replaces the column


def held_out_trial(
    fit: SampleFit, rows: pd.DataFrame, codes: np.ndarray, random: np.random.Generator
) -> HeldOutTrial:
    """Predict the rows as they are, then with each of the most relevant columns shuffled."""
    x, truth = fit.features(rows), np.eye(len(fit.class_shares))[codes]
    # The fit's probabilities hold for its sample's mixture of classes.
    weights = fit.class_shares[codes] / truth.mean(axis=0)[codes]

    def brier_loss(latent: np.ndarray) -> np.ndarray:
        return weights * ((trigonometric_likelihood(latent) - truth) ** 2).sum(axis=1)

    latent, order, harm = fit.latent(x), random.permutation(len(x)), np.zeros(rows.shape)
    for column in np.argsort(-fit.relevances, kind="stable")[:MOST_SHUFFLED]:
        shuffled, features = x.copy(), fit.columns == column
        shuffled[:, features] = x[:, features][order]
        harm[:, column] = brier_loss(fit.latent(shuffled)) - brier_loss(latent)
    return HeldOutTrial(codes, latent, harm)


def held_out_score(trials: Sequence[HeldOutTrial]) -> tuple[float, float]:
    """The area under the ROC curve, and its one-sided p-value against chance (Mann-Whitney).

    Each class stands against the rest and weighs by its size. Only rows of one trial are compared,
    since two fits' f need not be on one scale.
    """
    if not any(len(set(trial.codes)) > 1 for trial in trials):
        return float("nan"), 1.0
    wins, pairs, variance = np.zeros((3, trials[0].latent.shape[1]))
    for codes, latent, _ in trials:
        members = np.eye(latent.shape[1])[codes]
        inside, outside = members.sum(axis=0), (1 - members).sum(axis=0)
        wins += (rankdata(latent, axis=0) * members).sum(axis=0) - inside * (inside + 1) / 2
        pairs += inside * outside
        variance += inside * outside * (len(codes) + 1) / 12
    judged = pairs > 0
    sizes = np.bincount(np.concatenate([trial.codes for trial in trials]), minlength=len(pairs))
    weights = sizes[judged] / sizes[judged].sum() / pairs[judged]
    # Adding the classes' deviations is exact for two classes, and cautious for more.
    score, deviation = weights @ wins[judged], weights @ np.sqrt(DEPENDENCE * variance[judged])
    return float(score), float(norm.sf(score, CHANCE, deviation))


def beats_shuffled(trials: Sequence[HeldOutTrial], n_columns: int) -> np.ndarray:
    """Per column, whether the held-out loss is clearly lower than with its shuffled copy."""
    if not trials:
        return np.zeros(n_columns, dtype=bool)
    harm = np.vstack([trial.harm for trial in trials])
    deviation = np.sqrt(DEPENDENCE * harm.var(axis=0) / len(harm))
    z = np.divide(harm.mean(axis=0), deviation, out=np.zeros(n_columns), where=deviation > 0)
    return false_discovery_control(norm.sf(z)) <= FALSE_DISCOVERIES
