"""Notice calibration inputs that were also fitted on, or that repeat."""

import warnings

import numpy as np
from scipy import stats

from latentbn.errors import InputError, LatentbnWarning

MAX_KEPT = 50_000
HARMLESS_SHARE, MANY_REPEATS = 0.02, 0.1


def smallest_checksums(checksums: np.ndarray) -> np.ndarray:
    """A bounded sample in which equal rows stand or fall together."""
    return np.sort(checksums)[:MAX_KEPT]


def require_apart(fitting: np.ndarray, calibration: np.ndarray) -> None:
    """Compare the `smallest_checksums` of the fitting rows with those of all calibration rows."""
    repeated = 1 - len(np.unique(calibration)) / len(calibration)
    if len(fitting) == MAX_KEPT:
        calibration = calibration[calibration <= fitting[-1]]
    if len(fitting) and len(calibration):
        # Discrete inputs coincide by chance, about as often as the fitting rows do (Good-Turing).
        by_chance = 1 - np.sum(np.unique(fitting, return_counts=True)[1] == 1) / len(fitting)
        shared, allowed = int(np.isin(calibration, fitting).sum()), by_chance * 1.2 + HARMLESS_SHARE
        if stats.binom.sf(shared - 1, len(calibration), min(allowed, 1)) < 1e-4:
            raise InputError(
                f"{shared / len(calibration):.0%} of the calibration inputs are also fitting "
                "inputs. They look too usual, which would raise false alarms. Calibrate on others."
            )
        repeated = max(repeated, by_chance / 2)
    if repeated > MANY_REPEATS:
        warnings.warn(
            "Many of the clean inputs are exact repeats. If they are copies and not independent "
            "draws, the p-values will be too small: remove the copies.",
            LatentbnWarning,
            stacklevel=3,
        )
