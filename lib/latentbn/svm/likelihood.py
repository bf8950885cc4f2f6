"""The trigonometric loss and the probabilities that follow from it. A margin is y f(x)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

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
