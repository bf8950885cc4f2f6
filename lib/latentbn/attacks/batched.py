"""Our own forms of ART's attacks: DeepFool, both Carlini-Wagner attacks, and both PGDs."""

import hashlib
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentbn.inputs.arrays import spans

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "PyTorch not found")
    from art.attacks.evasion import ProjectedGradientDescent

TINY = np.float32(1e-12)


@dataclass
class BatchedAttack(ABC):
    """An untargeted attack that treats each input of a batch on its own."""

    estimator: Any  # an ART classifier with the methods of `Gradients`

    def generate(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Move each input away from its one-hot label."""
        bounds, shape = self.estimator.clip_values, self.estimator.input_shape
        self.low, self.high = (
            np.broadcast_to(bound, shape).ravel() if np.ndim(bound) else np.float32(bound)
            for bound in ((-np.inf, np.inf) if bounds is None else bounds)
        )
        rows = x.reshape(len(x), -1).astype(np.float32)
        parts = spans(len(x), self.batch_size)  # type: ignore[attr-defined]
        return np.concatenate([self._attack(rows[s], y[s]) for s in parts]).reshape(x.shape)

    @abstractmethod
    def _attack(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Attack one batch of flattened inputs."""


class _Adam:
    """Adam's direction, with short memories because the attacks take few steps."""

    SECOND_DECAY = 0.9

    def __init__(self, like: np.ndarray, first_decay: float = 0.7) -> None:
        self.first_decay = first_decay
        self.first, self.second, self.steps = np.zeros_like(like), np.zeros_like(like), 0

    def direction(self, gradient: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        self.steps += 1
        self.first[rows] += (1 - self.first_decay) * (gradient - self.first[rows])
        self.second[rows] += (1 - self.SECOND_DECAY) * (gradient**2 - self.second[rows])
        first = self.first[rows] / (1 - self.first_decay**self.steps)
        return first / (np.sqrt(self.second[rows] / (1 - self.SECOND_DECAY**self.steps)) + TINY)


@dataclass
class BatchedDeepFool(BatchedAttack):
    """Step to the nearest linearised boundary, and drop each input once it has crossed.

    The slopes towards the `candidates` likeliest classes, the input's own among them, are measured
    at the start. After that only the nearest is differentiated. While the boundary is far, a step
    goes `step_share` of the way.
    """

    OVERSHOOT = 1.02
    NEAR = 1.0  # in logits
    CLEARANCE = 1e-3  # in logits, so that rounding in another batch cannot undo the flip

    max_iter: int = 100
    batch_size: int = 64
    candidates: int = 10  # as in ART's DeepFool
    step_share: float = 0.5

    def _usable(self, gradients: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients without the pixels that are at their limit, and their lengths."""
        gradients = gradients * np.where(gradients > 0, x > self.low, x < self.high)
        return gradients, np.linalg.norm(gradients, axis=-1) + TINY

    def _attack(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        moved, active = x.copy(), np.arange(len(x))
        leads = self.estimator.leads(x, y)
        rivals = np.argsort(leads, kind="stable")[:, : min(self.candidates, y.shape[1]) - 1]
        first = np.stack([self.estimator.lead_gradient(x, y, rival) for rival in rivals.T], axis=1)
        _, slopes = self._usable(first, x[:, None])
        for number in range(self.max_iter):
            leads = self.estimator.leads(moved[active], y[active]) if number else leads
            unfinished = leads.min(axis=1) > -self.CLEARANCE
            active = active[unfinished]
            if not active.size:
                break
            leads = np.take_along_axis(leads[unfinished], rivals[active], axis=1)
            nearest = ((leads + 2 * self.CLEARANCE) / slopes[active]).argmin(axis=1)
            lead, current = leads[np.arange(len(active)), nearest], moved[active]
            if number:
                gradient = self.estimator.lead_gradient(current, y[active], rivals[active, nearest])
            else:
                gradient = first[active, nearest]
            gradient, slope = self._usable(gradient, current)
            slopes[active, nearest] = slope
            # Far from the boundary the linearisation is poor, and a whole step wastes distance.
            share = np.where(lead > self.NEAR, self.step_share, self.OVERSHOOT)
            step = (share * (lead + 2 * self.CLEARANCE) / slope / slope)[:, None] * gradient
            moved[active] = np.clip(current - step, self.low, self.high)
        return moved


@dataclass
class BatchedCarliniL2(BatchedAttack):
    """Minimise ||d||^2 + c max(margin + confidence, 0) by Adam in tanh space.

    Each input's constant c rises while the attack fails and falls while it succeeds, in place
    of a binary search. The closest success is returned, or the input itself if there was none.
    """

    CONSTANT_FACTOR = 1.2
    MAX_RATE, FINAL_RATE_SHARE, MAX_INSET, FIRST_DECAY = 0.5, 0.1, 0.05, 0.5

    confidence: float = 0.1
    max_iter: int = 26
    batch_size: int = 64

    def _attack(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        span = self.high - self.low
        widths = span / span.max()  # Distance counts in the inputs' units, whatever their ranges.
        clean = (x - self.low) / span
        lead, gradient = self.estimator.margin_gradient(x, y)
        best, best_size = x.copy(), np.where(lead <= -self.confidence, 0, np.inf)

        # The linearised distance to the goal sets each input's constant and step length.
        slope = span.max() * np.linalg.norm(gradient, axis=1, keepdims=True) + np.float32(1e-6)
        distance = np.maximum(lead[:, None] + self.confidence, 1e-3) / slope
        constant = 2 * distance / slope
        per_pixel = distance / np.float32(x.shape[1] ** 0.5) / widths
        inset = np.clip(per_pixel / 2, 1e-5, self.MAX_INSET)  # tanh is flat at the limits
        w = np.arctanh(2 * np.clip(clean, inset, 1 - inset) - 1)
        stretch = np.mean(1 - np.tanh(w) ** 2, axis=1, keepdims=True) / 2
        rate = np.minimum(2 * per_pixel / stretch, self.MAX_RATE)

        adam = _Adam(x, self.FIRST_DECAY)
        for share in np.geomspace(1, self.FINAL_RATE_SHARE, self.max_iter, dtype=np.float32):
            squashed = np.tanh(w)
            change = (squashed + 1) / 2 - clean
            trial = np.clip(x + span * change, self.low, self.high)
            lead, gradient = self.estimator.margin_gradient(trial, y)
            size, done = np.sum((widths * change) ** 2, axis=1), lead <= -self.confidence
            better = done & (size < best_size)
            best[better], best_size[better] = trial[better], size[better]
            pull = 2 * widths**2 * change + ~done[:, None] * constant * span * gradient
            w -= share * rate * adam.direction(pull * (1 - squashed**2))
            constant[done] /= self.CONSTANT_FACTOR
            constant[~done] *= self.CONSTANT_FACTOR
            # Until the first success the linear estimate was too hopeful: lengthen the steps.
            searching = np.isinf(best_size)
            rate[searching] = np.minimum(rate[searching] * 1.1, 2 * self.MAX_RATE)
        return best


@dataclass
class BatchedCarliniLInf(BatchedAttack):
    """Projected Adam on the margin within an L-infinity ball, until the confidence is reached.

    An input that never gets there keeps its last step, as in PGD.
    """

    FIRST_RATE, LAST_RATE = 0.3, 0.05  # as shares of eps

    eps: Any = 0.1  # a number, or an array like an input
    confidence: float = 0.1
    max_iter: int = 20
    batch_size: int = 64

    def _attack(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        eps = np.ravel(self.eps) if np.ndim(self.eps) else self.eps
        floor, ceiling = np.maximum(x - eps, self.low), np.minimum(x + eps, self.high)
        moved, active, adam = x.copy(), np.arange(len(x)), _Adam(x)
        for share in np.linspace(self.FIRST_RATE, self.LAST_RATE, self.max_iter):
            lead, gradient = self.estimator.margin_gradient(moved[active], y[active])
            unfinished = lead > -self.confidence
            active = active[unfinished]
            if not active.size:
                break
            stepped = moved[active] - eps * share * adam.direction(gradient[unfinished], active)
            moved[active] = np.clip(stepped, floor[active], ceiling[active])
        return moved


@dataclass
class DampedPGDL2(BatchedAttack):
    """L2 PGD as in ART 1.8 of 2021, which divides a gradient by its length plus 1e-7.

    A confident input's gradient is far shorter than that, so it hardly moves. Its gradient then
    stays as it is, and it takes all its remaining steps at once.
    """

    DAMPING, CRAWL = 1e-7, 1e-5  # the second as a share of a full step

    eps: float
    eps_step: float
    max_iter: int
    batch_size: int

    def _attack(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        moved, active = x.copy(), np.arange(len(x))
        for steps_left in range(self.max_iter, 0, -1):
            batch = moved[active].reshape(-1, *self.estimator.input_shape)
            ones = np.ones(len(active), np.float32)
            gradient = self.estimator.weighted_loss_gradient(batch, y[active], ones)
            gradient = gradient.reshape(len(active), -1)
            length = np.linalg.norm(gradient, axis=1, keepdims=True)
            crawling = length < self.CRAWL * self.DAMPING
            step = self.eps_step * gradient / (length + self.DAMPING)
            step[crawling[:, 0]] *= steps_left
            change = np.clip(moved[active] + step, self.low, self.high) - x[active]
            size = np.linalg.norm(change, axis=1, keepdims=True) + self.DAMPING
            moved[active] = x[active] + change * np.minimum(1, self.eps / size)
            if not (active := active[~crawling[:, 0]]).size:
                break
        return moved


class CycleSkippingPGD(ProjectedGradientDescent):
    """An input that returns to an earlier point goes round for good, so whole rounds are skipped.

    The arithmetic is ART's, step for step. Settings beyond the plain attack run ART's own loop.
    """

    def generate(self, x: np.ndarray, y: np.ndarray | None = None, **kwargs: Any) -> np.ndarray:
        own = self._attack  # ART's loop for this framework, which has all the settings
        extras = own.num_random_init, own.random_eps, own.summary_writer, own.decay is not None
        if any(extras) or kwargs or float(own.norm) != np.inf:
            return super().generate(x, y, **kwargs)
        x, y = x.astype(np.float32), own._set_targets(x, y).astype(np.float32)
        sizes = [np.broadcast_to(np.float32(size), x.shape) for size in (own.eps, own.eps_step)]
        parts = spans(len(x), own.batch_size)
        return np.concatenate([self._batch(*(it[s] for it in (x, y, *sizes))) for s in parts])

    def _batch(self, x: np.ndarray, y: np.ndarray, eps: np.ndarray, eps_step: np.ndarray) -> Any:
        bounds = self.estimator.clip_values
        # Each input keeps its share in the whole batch's mean loss, and with it ART's rounding.
        shares = np.full(len(x), (-1 if self.targeted else 1) / len(x), np.float32)
        moved, steps_left = x.copy(), np.full(len(x), self.max_iter)
        visited: dict[tuple[np.intp, bytes], int] = {}
        while (rows := np.flatnonzero(steps_left)).size:
            gradient = self.estimator.weighted_loss_gradient(moved[rows], y[rows], shares[rows])
            stepped = moved[rows] + eps_step[rows] * np.nan_to_num(np.sign(gradient))
            stepped = stepped if bounds is None else np.clip(stepped, *bounds)
            moved[rows] = np.clip(stepped - x[rows], -eps[rows], eps[rows]) + x[rows]
            steps_left[rows] -= 1
            for row in rows:
                point = row, hashlib.sha256(moved[row].tobytes()).digest()
                if period := visited.setdefault(point, steps_left[row]) - steps_left[row]:
                    steps_left[row] %= period
        return moved
