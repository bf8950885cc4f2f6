"""Choose the rows of each fit, and judge the fits on rows that they have not seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, norm, rankdata

from latentbn.svm.likelihood import trigonometric_likelihood
from latentbn.svm.ranking.fit import SampleFit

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
