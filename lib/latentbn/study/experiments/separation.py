"""How well scores tell clean inputs from shifted ones, with a bootstrap over the originals."""

import numpy as np
import pandas as pd

LEVEL = 0.05
N_RESAMPLES = 200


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
