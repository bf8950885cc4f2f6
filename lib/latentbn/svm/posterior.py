"""The hyperparameters: descents to local minima, and the posterior that is rebuilt from those."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from scipy.stats import norm

from latentbn.progress import progress
from latentbn.svm.kernels import Kernel
from latentbn.svm.laplace import LatentPosterior, negative_log_evidence, positive_probability

FIRST_STEP, LARGEST_STEP, SMALLEST_STEP = 0.3, 1.0, 1e-3
GROWTH, SHRINKAGE = 1.2, 0.5
# Below these logarithms a feature is switched off; above them K swamps 1/W in floating point.
LOG_BOUNDS = (-40.0, 12.0)
NEWTON_TOLERANCE = 1e-2  # the steps use only the gradient's signs
SMALLEST_WIDTH = 0.1  # for a single start, and for starts that agree exactly
NEGLIGIBLE_WEIGHT = 1e-6


class Minimum(NamedTuple):
    """Where one descent ended."""

    latent: LatentPosterior
    log_evidence: float
    log_posterior: float  # the log evidence plus the log prior, up to a constant
    n_evaluations: int


def descend(
    x: np.ndarray,
    y: np.ndarray,
    start: Kernel,
    prior_width: float | None,
    max_iter: int,
    groups: np.ndarray | None = None,
) -> Minimum:
    """Run Rprop on the logarithms of the hyperparameters, and keep the best point seen.

    The evidence jumps whenever a support vector comes or goes. That stalls methods with a line
    search, while Rprop, which follows the gradient's signs, steps over the jumps. Features with
    the same number in `groups` take the same steps, so κa that start equal stay equal.
    """
    logs, alpha = start.logs, None
    steps, last_signs = np.full(len(logs), FIRST_STEP), np.zeros(len(logs))
    visited = []
    for _ in progress(range(max_iter), "Evidence"):
        kernel = start.from_logs(logs)
        energy, gradient, alpha = negative_log_evidence(
            x, y, kernel, guess=alpha, tolerance=NEWTON_TOLERANCE
        )
        penalty = 0.0
        if prior_width is not None:
            relevance_logs = logs[-x.shape[1] :]
            deviations = (relevance_logs - relevance_logs.mean()) / prior_width
            penalty = deviations @ deviations / 2
            gradient[-x.shape[1] :] += deviations / prior_width
        if groups is not None:
            gradient[-len(groups) :] = np.bincount(groups, gradient[-len(groups) :])[groups]
        visited.append((energy + penalty, energy, LatentPosterior(kernel, x, y, alpha)))

        signs = np.sign(gradient)
        overshot = signs * last_signs < 0
        steps[overshot] *= SHRINKAGE
        steps[signs * last_signs > 0] *= GROWTH
        steps = np.minimum(steps, LARGEST_STEP)
        if steps.max() < SMALLEST_STEP:
            break
        last_signs = np.where(overshot, 0, signs)
        logs = np.clip(logs - last_signs * steps, *LOG_BOUNDS)
    objective, energy, latent = min(visited, key=lambda point: point[0])
    return Minimum(latent, -energy, -objective, len(visited))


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
