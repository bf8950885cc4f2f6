"""How often `compare` rejects a clean batch, with the calibration inputs drawn anew each time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from latentbn.analysis.comparison import MAX_REFERENCE_INPUTS, Readings, tested_rows
from latentbn.analysis.monitor import Monitor
from latentbn.analysis.two_sample import split_p_values
from latentbn.models.saved import Activations
from latentbn.progress import progress

TRIAL_SPLITS = 400  # Fewer than `compare` draws: as valid, a little less powerful, and quicker.
WIDTH = 32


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
    saved = Activations({"hidden": np.maximum(hidden, 0)}, logits)
    return Monitor(None).fit(saved[:n_inputs]).readings(saved[n_inputs:])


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
