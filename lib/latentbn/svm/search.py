"""One descent of the hyperparameters to a local minimum of minus their log posterior."""

from typing import NamedTuple

import numpy as np

from latentbn.progress import progress
from latentbn.svm.kernels import Kernel
from latentbn.svm.laplace import LatentPosterior, negative_log_evidence

FIRST_STEP, LARGEST_STEP, SMALLEST_STEP = 0.3, 1.0, 1e-3
GROWTH, SHRINKAGE = 1.2, 0.5
# Below these logarithms a feature is switched off; above them K swamps 1/W in floating point.
LOG_BOUNDS = (-40.0, 12.0)
NEWTON_TOLERANCE = 1e-2  # the steps use only the gradient's signs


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
