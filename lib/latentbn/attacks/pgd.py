"""ART's L-infinity PGD, without the steps whose outcome is already known."""

import hashlib
from typing import Any

import numpy as np

from latentbn.attacks.classifier import CompiledClassifier

# isort: split
from art.attacks.evasion import ProjectedGradientDescentTensorFlowV2


class CycleSkippingPGD(ProjectedGradientDescentTensorFlowV2):
    """An input that returns to an earlier point goes round for good, so whole rounds are skipped.

    The arithmetic is ART's, step for step. Settings beyond the plain attack run ART's own loop.
    """

    estimator: CompiledClassifier

    def _generate_batch(self, x: Any, targets: Any, mask: Any, eps: Any, eps_step: Any) -> Any:
        extras = self.num_random_init, self.summary_writer, self.decay is not None, mask is not None
        if any(extras) or float(self.norm) != np.inf:
            return super()._generate_batch(x, targets, mask, eps, eps_step)
        x, y, bounds = x.numpy(), targets.numpy(), self.estimator.clip_values
        eps, eps_step = (np.broadcast_to(np.float32(size), x.shape) for size in (eps, eps_step))
        # Each input keeps its share in the whole batch's mean loss, and with it ART's rounding.
        shares = np.full(len(x), (-1 if self.targeted else 1) / len(x), np.float32)
        moved, steps_left = x.copy(), np.full(len(x), self.max_iter)
        visited: dict[tuple[np.intp, bytes], int] = {}
        while (rows := np.flatnonzero(steps_left)).size:
            gradient = self.estimator.weighted_loss_gradient(moved[rows], y[rows], shares[rows])
            stepped = moved[rows] + eps_step[rows] * np.nan_to_num(np.sign(gradient.numpy()))
            stepped = stepped if bounds is None else np.clip(stepped, *bounds)
            moved[rows] = np.clip(stepped - x[rows], -eps[rows], eps[rows]) + x[rows]
            steps_left[rows] -= 1
            for row in rows:
                point = row, hashlib.sha256(moved[row].tobytes()).digest()
                if period := visited.setdefault(point, steps_left[row]) - steps_left[row]:
                    steps_left[row] %= period
        return moved
