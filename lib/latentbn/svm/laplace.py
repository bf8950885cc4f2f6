"""The trigonometric loss, and the posterior at fixed hyperparameters by Laplace's approximation.

Newton's method on ½ f'K⁻¹f + Σ loss(y f), with f = K v, finds the most probable latent function.
The evidence, its gradient and the predictions follow from it. A margin is y f(x).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas, cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import brentq
from scipy.special import ndtr
from sklearn.utils import gen_batches

from latentbn.errors import InputError
from latentbn.svm.kernels import Kernel

MAX_NEWTON_STEPS = 200
PREDICTION_BATCH = 1024
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)
_TAIL = 8.0  # standard deviations; a Gaussian has no mass to speak of beyond them


def trigonometric_likelihood(margin: ArrayLike) -> np.ndarray:
    """P(y | f): 0 up to a margin of -1, cos²(π(1 - margin)/4) in between, and 1 from +1 on."""
    return (1 + np.sin(np.pi / 2 * np.clip(margin, -1, 1))) / 2


def trigonometric_loss(margin: ArrayLike) -> np.ndarray:
    """-ln P(y | f), which is infinite up to a margin of -1."""
    with np.errstate(divide="ignore"):
        return np.log(1 / trigonometric_likelihood(margin))


def loss_descent(margin: np.ndarray) -> np.ndarray:
    """Minus the loss's slope, for margins above -1. At the optimum these are the multipliers α."""
    return np.pi / 2 * np.tan(np.pi / 4 * np.maximum(1 - margin, 0))


def loss_curvature(alpha: np.ndarray) -> np.ndarray:
    """The loss's second derivative W inside (-1, 1), where its slope is -α."""
    return np.pi**2 / 8 + alpha**2 / 2


def positive_probability(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """P(y = +1) when f is Gaussian: the likelihood averaged over f."""
    deviation = np.sqrt(np.maximum(variance, 1e-24))
    # Integrating in standard units keeps a narrow Gaussian from slipping between the nodes.
    low, high = (np.clip((edge - mean) / deviation, -_TAIL, _TAIL) for edge in (-1, 1))
    half_length = (high - low) / 2
    z = low[:, None] + half_length[:, None] * (_NODES + 1)
    latent = mean[:, None] + deviation[:, None] * z
    integrand = trigonometric_likelihood(latent) * np.exp(-z * z / 2)
    inside = half_length * (integrand @ _WEIGHTS) / np.sqrt(2 * np.pi)
    return np.clip(ndtr((mean - 1) / deviation) + inside, 0, 1)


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
    raise InputError(
        f"The support vectors had not settled after {MAX_NEWTON_STEPS} Newton steps. Extreme "
        "values in the features can cause this: take logarithms, or use sklearn's "
        "QuantileTransformer."
    )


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


class Evidence(NamedTuple):
    """The result of `negative_log_evidence`."""

    value: float  # E = -ln P(data | hyperparameters)
    gradient: np.ndarray  # of E, by `kernel.logs`
    alpha: np.ndarray  # one multiplier per row, positive at the support vectors


def negative_log_evidence(
    x: ArrayLike,
    y: ArrayLike,
    kernel: Kernel,
    *,
    guess: np.ndarray | None = None,
    tolerance: float = 1e-6,
) -> Evidence:
    """Find the most probable latent function, then E = -ln P(data) and its exact gradient.

    On the support vectors, with v = y α, W = π²/8 + α²/2 and A = K + diag(1/W), E = ½ v'Kv + Σ ln(1
    + (2α/π)²) + ½ ln det A + ½ Σ ln W. For m rows and d features this takes O(m³ + m²d) time and
    O(m² + md) memory.

    Parameters
    ----------
    x
        The features, which are used unscaled.
    y
        A label of -1 or +1 for each row.
    kernel
        It holds the hyperparameters.
    guess
        The `alpha` of a call with similar hyperparameters, to start from.
    tolerance
        The search ends once a step moves no latent value further.

    Returns
    -------
    Evidence
        E as `value`, its `gradient` by `kernel.logs`, and the multipliers `alpha`.

    Examples
    --------
    >>> from latentbn.svm import GaussianKernel
    >>> negative_log_evidence([[0], [1]], [-1, 1], GaussianKernel(np.ones(1))).gradient.shape
    (3,)
    """
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if y.ndim != 1 or x.shape != (len(y), len(kernel.kappa_a)) or set(np.abs(y)) != {1}:
        raise InputError("Give x one column per κa, and y one label, -1 or +1, per row of x.")
    covariance = kernel.matrix(x)
    all_alpha = solve_map(covariance, y, guess, tolerance)
    support = np.flatnonzero(all_alpha)
    covariance, alpha = submatrix(covariance, support), all_alpha[support]
    v, curvature = y[support] * alpha, loss_curvature(alpha)
    factor = factorize(covariance.copy(), alpha)
    risk = v @ covariance @ v / 2 + np.log1p((2 / np.pi * alpha) ** 2).sum()
    value = risk + np.log(factor.diagonal()).sum() + np.log(curvature).sum() / 2
    by_covariance = _gradient_by_covariance(factor, v, curvature)
    return Evidence(float(value), kernel.gradient(x[support], covariance, by_covariance), all_alpha)


def _gradient_by_covariance(factor: np.ndarray, v: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """dE/dK on the support vectors. Overwrites `factor`; only lower triangles until the end."""
    inverse, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
    variance = 1 / curvature - inverse.diagonal() / curvature**2
    # The optimum moves with K, and W with it; this term carries that into the determinant.
    moved = blas.dsymv(1.0, inverse, variance * v, lower=True)
    lower = blas.dsyr2(-0.5, v + moved, v, lower=True, a=inverse, overwrite_a=True)
    gradient = lower + lower.T
    gradient[np.diag_indices_from(gradient)] /= 2
    gradient /= 2
    return gradient


@dataclass(eq=False)
class LatentPosterior:
    """The Gaussian belief about f that one kernel and its multipliers give."""

    kernel: Kernel
    x: np.ndarray
    y: np.ndarray
    alpha: np.ndarray

    @cached_property
    def _factor(self) -> np.ndarray:
        # Built on first use: it is large, and ranking features never needs it.
        support = self.alpha > 0
        return factorize(self.kernel.matrix(self.x[support]), self.alpha[support])

    def mean(self, x: np.ndarray) -> np.ndarray:
        """μ = k'v at each row of `x`, without the far dearer variance."""
        support = self.alpha > 0
        return (self.y * self.alpha)[support] @ self.kernel.matrix(self.x[support], x)

    def mean_and_variance(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """μ = k'v and σ² = k(x, x) - k'A⁻¹k at each row of `x`."""
        support = self.alpha > 0
        vectors, v = self.x[support], (self.y * self.alpha)[support]
        mean, variance = np.empty(len(x)), self.kernel.diagonal(x)
        for batch in gen_batches(len(x), PREDICTION_BATCH):
            cross = self.kernel.matrix(vectors, x[batch])
            mean[batch] = v @ cross
            whitened = solve_triangular(self._factor, cross, lower=True, check_finite=False)
            variance[batch] -= np.einsum("ij,ij->j", whitened, whitened)
        return mean, np.maximum(variance, 0)
