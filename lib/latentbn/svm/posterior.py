"""The posterior over hyperparameters, rebuilt from the minima that restarts find."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from scipy.stats import norm

from latentbn.svm.likelihood import positive_probability
from latentbn.svm.search import Minimum

SMALLEST_WIDTH = 0.1  # for a single start, and for starts that agree exactly
NEGLIGIBLE_WEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class HyperparameterPosterior:
    """A mixture of Gaussians over the log hyperparameters of one two-class problem.

    One Gaussian sits on each minimum. The evidence has no usable Hessian, so all share a diagonal
    width taken from the spread of the minima: it shows how far restarts disagree, and is not a
    calibrated credible interval.
    """

    minima: list[Minimum]

    @property
    def centers(self) -> np.ndarray:
        """Each minimum's `kernel.logs`, of shape (starts, hyperparameters)."""
        return np.array([minimum.latent.kernel.logs for minimum in self.minima])

    @property
    def widths(self) -> np.ndarray:
        """The standard deviation that all components share, per hyperparameter."""
        return np.maximum(self.centers.std(axis=0), SMALLEST_WIDTH)

    @property
    def log_evidences(self) -> np.ndarray:
        """ln P(data | hyperparameters) at each minimum."""
        return np.array([minimum.log_evidence for minimum in self.minima])

    @property
    def weights(self) -> np.ndarray:
        """Each component's share, in proportion to evidence times prior."""
        return softmax([minimum.log_posterior for minimum in self.minima])

    @property
    def relevances(self) -> np.ndarray:
        """κa / Σ κa at each minimum, of shape (starts, features)."""
        kappa_a = np.array([minimum.latent.kernel.kappa_a for minimum in self.minima])
        return kappa_a / kappa_a.sum(axis=1, keepdims=True)

    def density(self, logs: ArrayLike, which: Sequence[int]) -> np.ndarray:
        """The marginal density of the hyperparameters numbered `which`, at `logs[..., :]`."""
        columns = list(which)
        points = np.asarray(logs)[..., None, :]
        factors = norm.pdf(points, self.centers[:, columns], self.widths[columns])
        return factors.prod(axis=-1) @ self.weights

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """P(y = +1), and the mean and variance of f, each mixed over the minima by weight."""
        used = np.flatnonzero(self.weights > NEGLIGIBLE_WEIGHT)
        weights = self.weights[used] / self.weights[used].sum()
        moments = [self.minima[index].latent.mean_and_variance(x) for index in used]
        probabilities = np.array([positive_probability(*pair) for pair in moments])
        means, variances = np.swapaxes(moments, 0, 1)
        mean = weights @ means
        return weights @ probabilities, mean, weights @ (variances + (means - mean) ** 2)
