"""Test a batch as a whole and window by window, and find the spells in which it has shifted."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs
from latentbn.monitor import comparison
from latentbn.monitor.comparison import MAX_REFERENCE_INPUTS, N_SPLITS, Comparison
from latentbn.monitor.monitor import Monitor
from latentbn.progress import progress

MOST_SPLITS = 40_000
SUSPECT = 0.05  # A window below this p-value, next to an alarm, is taken for part of the shift.
NEW_SPELL = 0.001  # A window begins a new spell if it differs from the last at this level.


@dataclass(frozen=True)
class Shift:
    """What `find_shift` found. `p_value` allows for all its tests, and `whole` is the batch's own.

    `windows` has a row for each: its rows from `start` to before `stop`, `p_value`, whether it has
    `shifted`, and the number of its `spell`, which is 0 outside any.
    """

    test: str
    alpha: float
    p_value: float
    whole: float
    comparison: Comparison | None  # of the whole batch
    windows: pd.DataFrame | None = None

    @property
    def found(self) -> bool:
        """Whether there is an alarm."""
        return self.p_value <= self.alpha

    @property
    def onset(self) -> int | None:
        """The row at which the first spell began."""
        if self.windows is None or not self.windows["spell"].any():
            return None
        return int(self.windows.query("spell > 0")["start"].iloc[0])


def _require_reach(monitor: Monitor, size: int, level: float, test: str, remedy: str) -> None:
    n_clean = len(monitor.calibration_)
    n_clean = min(n_clean, MAX_REFERENCE_INPUTS) if test == "any" else n_clean
    if 1 / comparison.count_splits(size, size + n_clean) > level:
        raise InputError(
            f"Against {n_clean:,} calibration inputs, {size:,} at a time can never raise an alarm "
            f"at the level {level:.2g}. {remedy}"
        )


def _window_p_values(
    monitor: Monitor, parts: list[Inputs], level: float, test: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's p-value, and whether that is as low as the test can show."""
    tested = monitor.compare if test == "any" else monitor.test_batch
    p_values = np.array([tested(part).p_value for part in progress(parts, "testing windows")])
    n_splits = int(np.clip(math.ceil(4 / level), N_SPLITS, MOST_SPLITS))
    if test == "any" and n_splits > N_SPLITS:  # Only these few need the finer, slower test.
        close = np.flatnonzero((p_values > level) & (p_values <= 3 / N_SPLITS))
        for number in progress(close.tolist(), "testing again"):
            p_values[number] = monitor.compare(parts[number], n_splits).p_value
    return p_values, (p_values <= 1.001 / n_splits) & (test == "any")


def _spells(
    monitor: Monitor, parts: list[Inputs], p_values: np.ndarray, alarms: np.ndarray
) -> np.ndarray:
    """Number the runs of suspect windows that are alike, and that hold an alarm."""
    suspect, runs, start = (p_values <= SUSPECT) | alarms, np.zeros(len(parts), int), 0
    readings = {}
    for number in progress(np.flatnonzero(suspect).tolist() if alarms.any() else [], "comparing"):
        start = start if number and suspect[number - 1] else number
        if monitor.reference_ is not None:
            readings[number] = monitor.readings(parts[number].at_most(MAX_REFERENCE_INPUTS, 0))
        if readings and start < number:
            earlier = comparison.Readings.joined([readings[it] for it in range(start, number)[:20]])
            nodes = comparison.compare_nodes(
                readings[number], earlier[:MAX_REFERENCE_INPUTS], monitor.layers_
            )
            start = number if nodes["p_value"].min() <= NEW_SPELL else start
        runs[number] = start + 1
    kept = np.unique(runs[alarms])
    return np.where(np.isin(runs, kept), np.searchsorted(kept, runs) + 1, 0)


def find_shift(
    monitor: Monitor, inputs: Inputs, test: str, alpha: float, window: int | None = None
) -> Shift:
    """Test the batch at `alpha`; or at half of that, with its windows sharing the other half.

    Where the test cannot reach its level, that is a refusal and never "no shift".
    """
    level, remedy = alpha / 2 if window else alpha, "Use more inputs or a larger `alpha`."
    _require_reach(monitor, len(inputs), level, test, remedy)
    compared = None if monitor.reference_ is None else monitor.compare(inputs)
    whole = (compared if compared and test == "any" else monitor.test_batch(inputs)).p_value
    p_value, windows, at_floor = whole, None, test == "any" and whole <= 1.001 / N_SPLITS
    remedy = "Use `alpha=0.001` or more."
    if window:
        inputs.require_in_order("time")
        starts = np.arange(0, len(inputs), window)
        parts = list(map(inputs.subset, np.split(np.arange(len(inputs)), starts[1:])))
        level, remedy = level / len(parts), "Use a larger `window` or `alpha`."
        _require_reach(monitor, len(parts[0]), level, test, remedy)
        p_values, floors = _window_p_values(monitor, parts, level, test)
        alarms, at_floor = p_values <= level, at_floor or bool(floors.any())
        windows = (
            pd.DataFrame({"start": starts, "stop": [*starts[1:], len(inputs)]})
            .assign(
                p_value=p_values,
                shifted=alarms,
                spell=_spells(monitor, parts, p_values, alarms | floors),
            )
            .rename_axis("window")
        )
        p_value = min(2 * whole, 2 * len(parts) * p_values.min(), alpha if alarms.any() else 1)
    if at_floor and p_value > alpha:
        raise InputError(
            "The inputs differ from the clean ones as clearly as the test can show, but it cannot "
            f"reach the level {level:.2g}. {remedy}"
        )
    return Shift(test, alpha, float(p_value), float(whole), compared, windows)
