"""The Laplace approximation at fixed hyperparameters: evidence, its gradient and predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack, solve_triangular
from sklearn.utils import gen_batches

from latentbn.errors import InputError
from latentbn.svm.kernels import Kernel
from latentbn.svm.likelihood import loss_curvature
from latentbn.svm.solver import factorize, solve_map, submatrix

PREDICTION_BATCH = 1024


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
    """Find the most probable latent function, then E and its exact gradient.

    On the support vectors, with v = y α, W = π²/8 + α²/2 and A = K + diag(1/W),
    E = ½ v'Kv + Σ ln(1 + (2α/π)²) + ½ ln|A| + ½ Σ ln W. For m rows and d features this takes
    O(m³ + m²d) time and O(m² + md) memory. `y` holds -1 and +1, `x` is used unscaled, and `guess`
    is the `alpha` of a call with similar hyperparameters.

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
