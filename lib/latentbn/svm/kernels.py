"""Covariance functions with one relevance parameter κa per feature (ARD)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_SMALLEST_EXPONENT = -100.0  # far smaller entries become subnormal numbers, which are slow


def _products(x: np.ndarray, z: np.ndarray | None) -> np.ndarray:
    return x @ (x if z is None else z).T  # NumPy halves the work when both sides are one array


@dataclass(frozen=True, eq=False)
class LinearKernel:
    """k(x, z) = Σ κa x z + κb. Its hyperparameters are ordered κb, then each κa.

    Parameters
    ----------
    kappa_a
        One relevance parameter per feature.
    kappa_b
        The prior variance of the offset.

    Examples
    --------
    >>> LinearKernel(np.array([2.0])).matrix(np.array([[1.0], [3.0]])).round(2).tolist()
    [[3.0, 7.0], [7.0, 19.0]]
    """

    kappa_a: np.ndarray
    kappa_b: float = 1.0

    @classmethod
    def from_logs(cls, logs: np.ndarray) -> Self:
        """Build the kernel from the logarithms of its hyperparameters."""
        return cls(np.exp(logs[1:]), float(np.exp(logs[0])))

    @property
    def logs(self) -> np.ndarray:
        """The logarithms of the hyperparameters."""
        return np.log(np.r_[self.kappa_b, self.kappa_a])

    def matrix(self, x: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        """Covariances between the rows of `x` and those of `z` (default: `x`)."""
        root = np.sqrt(self.kappa_a)
        covariance = _products(x * root, None if z is None else z * root)
        covariance += self.kappa_b
        return covariance

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """The prior variance at each row."""
        return (x * x) @ self.kappa_a + self.kappa_b

    def gradient(self, x: np.ndarray, matrix: np.ndarray, by_matrix: np.ndarray) -> np.ndarray:
        """Turn a gradient by the entries of `matrix` into one by `logs`."""
        by_relevance = np.einsum("ij,ij->j", x, by_matrix @ x)
        return np.r_[self.kappa_b * by_matrix.sum(), self.kappa_a * by_relevance]


@dataclass(frozen=True, eq=False)
class GaussianKernel:
    """k(x, z) = κ0 exp(-½ Σ κa (x - z)²) + κb. Its hyperparameters are ordered κ0, κb, each κa.

    Parameters
    ----------
    kappa_a
        One relevance parameter per feature.
    kappa_b
        The prior variance of the offset.
    kappa_0
        The prior variance of the function about that offset.

    Examples
    --------
    >>> GaussianKernel(np.array([2.0])).matrix(np.array([[0.0], [1.0]])).round(2).tolist()
    [[2.0, 1.37], [1.37, 2.0]]
    """

    kappa_a: np.ndarray
    kappa_b: float = 1.0
    kappa_0: float = 1.0

    @classmethod
    def from_logs(cls, logs: np.ndarray) -> Self:
        """Build the kernel from the logarithms of its hyperparameters."""
        return cls(np.exp(logs[2:]), float(np.exp(logs[1])), float(np.exp(logs[0])))

    @property
    def logs(self) -> np.ndarray:
        """The logarithms of the hyperparameters."""
        return np.log(np.r_[self.kappa_0, self.kappa_b, self.kappa_a])

    def matrix(self, x: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        """Covariances between the rows of `x` and those of `z` (default: `x`)."""
        root, centre = np.sqrt(self.kappa_a), x.mean(axis=0)
        x = (x - centre) * root  # centred, or expanding the square would cancel digits
        z = None if z is None else (z - centre) * root
        covariance = _products(x, z)
        half_norms = np.einsum("ij,ij->i", x, x) / 2
        covariance -= half_norms[:, None]
        covariance -= half_norms if z is None else np.einsum("ij,ij->i", z, z) / 2
        np.exp(np.clip(covariance, _SMALLEST_EXPONENT, 0, out=covariance), out=covariance)
        covariance *= self.kappa_0
        covariance += self.kappa_b
        return covariance

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """The prior variance at each row."""
        return np.full(len(x), self.kappa_0 + self.kappa_b, dtype=float)

    def gradient(self, x: np.ndarray, matrix: np.ndarray, by_matrix: np.ndarray) -> np.ndarray:
        """Turn a gradient by the entries of `matrix` into one by `logs`.

        Expanding (x - z)² makes this one matrix product, with no rows x rows x features array.
        """
        weighted = matrix - self.kappa_b
        weighted *= by_matrix
        x = x - x.mean(axis=0)
        row_sums = weighted.sum(axis=1)
        by_relevance = np.einsum("ij,ij->j", x, weighted @ x) - row_sums @ (x * x)
        return np.r_[row_sums.sum(), self.kappa_b * by_matrix.sum(), self.kappa_a * by_relevance]


Kernel = GaussianKernel | LinearKernel
KERNELS: dict[str, type[Kernel]] = {"gaussian": GaussianKernel, "linear": LinearKernel}
