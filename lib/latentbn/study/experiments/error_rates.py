"""How often a detector misses a shift or raises a false alarm, with intervals by resampling."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

import latentbn as lb
from latentbn.monitor.comparison import MAX_REFERENCE_INPUTS, Readings, split_p_values, tested_rows
from latentbn.progress import progress

LEVEL = 0.05
N_RESAMPLES = 200
TRIAL_SPLITS = 400  # Fewer than `compare` draws: as valid, a little less powerful, and quicker.
WIDTH = 32


def resampling_weights(n_images: int) -> np.ndarray:
    """A row of ones, then a row per resample with how often each image is drawn."""
    drawn = np.random.default_rng(0).multinomial(n_images, [1 / n_images] * n_images, N_RESAMPLES)
    return np.vstack([np.ones(n_images), drawn])


class Separation:
    """Clean scores, with (resamples, inputs) weights, to hold shifted ones against."""

    def __init__(self, clean: np.ndarray, weights: np.ndarray | None = None) -> None:
        order = np.argsort(clean)
        weights = np.ones((1, len(clean))) if weights is None else weights
        self.clean = np.asarray(clean)[order]
        self.below = np.pad(weights[:, order].cumsum(axis=1), [(0, 0), (1, 0)])
        self.below /= self.below[:, -1:]

    def of(self, shifted: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Per resample: the AUROC, and the share caught at 5% false alarms. NaN without inputs."""
        weights = np.ones((1, len(shifted))) if weights is None else weights
        lower, not_higher = (
            self.below[:, np.searchsorted(self.clean, shifted, side)] for side in ("left", "right")
        )
        values = np.array([(lower + not_higher) / 2, lower >= 1 - LEVEL - 1e-9])
        with np.errstate(invalid="ignore"):
            return (values * weights).sum(axis=2) / weights.sum(axis=1)


def with_intervals(resampled: pd.DataFrame) -> pd.DataFrame:
    """Column 0 as the `value`, and the other columns' 95% interval as `low` and `high`."""
    low, high = resampled.iloc[:, 1:].quantile([0.025, 0.975], axis=1).to_numpy()
    return pd.DataFrame({"value": resampled[0], "low": low, "high": high})


def trial_p_value(pool: Readings, size: int) -> float:
    """The p-value of `compare` for the first `size` inputs of `pool` against the rest."""
    return split_p_values(tested_rows(pool), size, TRIAL_SPLITS, bound_tail=False).min()


def simulated_readings(shares: Sequence[float], n_inputs: int) -> Readings:
    """Of a made-up classifier with heavy-tailed activations, whose classes have these shares."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(len(shares), WIDTH)).astype(np.float32)
    classes = rng.choice(len(shares), 2 * n_inputs, p=np.divide(shares, np.sum(shares)))
    hidden = centres[classes] + rng.standard_t(3, (len(classes), WIDTH)).astype(np.float32) / 2
    logits = hidden @ centres.T - np.square(centres).sum(axis=1) / 2
    saved = lb.Activations({"hidden": np.maximum(hidden, 0)}, logits)
    return lb.Monitor(None).fit(saved[:n_inputs]).readings(saved[n_inputs:])


def false_alarms(clean: Readings, sizes: Sequence[tuple[int, int]], n_trials: int) -> pd.DataFrame:
    """The shares rejected at the 5% and 1% levels, per (batch, calibration) size that fits."""
    rng, rows = np.random.default_rng(0), {}
    for size, n_calibration in progress(sizes, "false alarms"):
        total = size + min(n_calibration, MAX_REFERENCE_INPUTS)  # `calibrate` keeps a random part.
        if total <= len(clean):
            pools = (clean[rng.choice(len(clean), total, False)] for _ in range(n_trials))
            found = np.array([trial_p_value(pool, size) for pool in pools])
            rows[size, n_calibration] = {f"at {a:.0%}": np.mean(found <= a) for a in (0.05, 0.01)}
    return pd.DataFrame(rows).T.rename_axis(["batch", "calibration"])
