"""The most probable latent function: Newton's method on ½ f'K⁻¹f + Σ loss(y f), with f = K v."""

import warnings

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.optimize import brentq

from latentbn.errors import LatentbnWarning
from latentbn.svm.likelihood import loss_curvature, loss_descent

MAX_NEWTON_STEPS = 200


def submatrix(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A copy of the given rows and the same columns."""
    return matrix.take(rows, axis=0).take(rows, axis=1)


def factorize(covariance: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of A = K + diag(1/W). Overwrites `covariance`."""
    covariance[np.diag_indices_from(covariance)] += 1 / loss_curvature(alpha)
    # The transpose of a symmetric matrix is itself, laid out as LAPACK wants it.
    return cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)


def solve_map(
    covariance: np.ndarray, y: np.ndarray, guess: np.ndarray | None, tolerance: float
) -> np.ndarray:
    """Return the multipliers α = y v, which are zero except at the support vectors.

    `guess` holds the multipliers of a similar problem. The search ends with a full Newton step
    that moves no latent value by more than `tolerance`; the error left is about its square.
    """
    v, latent = np.zeros(len(y)), np.zeros(len(y))
    for step in range(MAX_NEWTON_STEPS):
        warm = step == 0 and guess is not None
        alpha = guess if warm and guess is not None else loss_descent(y * latent)
        target = _newton_target(covariance, y, alpha)
        change = covariance @ target - latent
        if not warm and np.abs(change).max() <= tolerance:
            return np.maximum(y * target, 0)
        length = _best_step(y, latent, target - v, change)
        if length == 0 and not warm:  # rounding error hides any further descent
            return np.maximum(y * target, 0)
        v += length * (target - v)
        latent += length * change
    warnings.warn(
        f"The support vectors had not settled after {MAX_NEWTON_STEPS} Newton steps, so this "
        "value of the evidence is rough. Extreme outliers in the features can cause this.",
        LatentbnWarning,
        stacklevel=2,
    )
    return loss_descent(y * latent)


def _newton_target(covariance: np.ndarray, y: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The best v when each loss is replaced by its parabola at the point of slope -α."""
    target = np.zeros(len(y))
    support = np.flatnonzero(alpha)
    if support.size:
        alpha = alpha[support]
        margin = 1 - 4 / np.pi * np.arctan(2 / np.pi * alpha)
        vertex = y[support] * (margin + alpha / loss_curvature(alpha))
        factor = factorize(submatrix(covariance, support), alpha)
        target[support] = cho_solve((factor, True), vertex, check_finite=False)
    return target


def _best_step(y: np.ndarray, latent: np.ndarray, by_v: np.ndarray, by_latent: np.ndarray) -> float:
    """The step length that minimises the objective, short of any margin reaching -1."""
    margin, by_margin = y * latent, y * by_latent
    prior_slope, prior_curvature = by_v @ latent, by_v @ by_latent

    def slope(length: float) -> float:
        descent = loss_descent(margin + length * by_margin)
        return prior_slope + length * prior_curvature - descent @ by_margin

    falling = by_margin < 0
    wall = np.min((1 + margin[falling]) / -by_margin[falling], initial=np.inf)
    # One row alone brakes only very near the wall, and Newton steps are slow to get back from it.
    longest = min(2.0, 0.9 * wall)
    if slope(0) >= 0:
        return 0.0
    return longest if slope(longest) <= 0 else brentq(slope, 0, longest, xtol=1e-12, rtol=1e-6)
