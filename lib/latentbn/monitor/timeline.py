"""Test a stream window by window, and say when a shift began."""

import numpy as np
import pandas as pd

from latentbn.inputs.arrays import Inputs, spans
from latentbn.monitor.comparison import N_SPLITS
from latentbn.monitor.monitor import Monitor
from latentbn.progress import progress

MOST_SPLITS = 20_000
SUSPECT = 0.05  # A window below this p-value, just before an alarm, is taken for part of the shift.


def timeline(monitor: Monitor, inputs: Inputs, size: int, alpha: float, test: str) -> pd.DataFrame:
    """A row per window: its rows from `start` to before `stop`, `p_value`, and whether `shifted`.

    Each window is tested at `alpha` over their number, which holds a whole stream to `alpha`.
    """
    rows = [np.arange(*span.indices(len(inputs))) for span in spans(len(inputs), size)]
    parts, level = list(map(inputs.subset, rows)), alpha / len(rows)
    tested = monitor.compare if test == "any" else monitor.test_batch
    p_values = np.array([tested(part).p_value for part in progress(parts, "testing windows")])
    if test == "any" and level < 2 / N_SPLITS:  # Only these few need the finer, slower test.
        unresolved = np.flatnonzero((p_values > level / 10) & (p_values <= 3 / N_SPLITS))
        for number in progress(unresolved.tolist(), "testing again"):
            p_values[number] = monitor.compare(parts[number], MOST_SPLITS).p_value
    table = pd.DataFrame({"start": [r[0] for r in rows], "stop": [r[-1] + 1 for r in rows]})
    table = table.assign(p_value=p_values, shifted=p_values <= level)
    if monitor.accuracy_:
        estimates = pd.DataFrame([vars(monitor.estimate_accuracy(part)) for part in parts])
        table[["accuracy", "low", "high"]] = estimates[["value", "low", "high"]]
    return table.rename_axis("window")


def onset(windows: pd.DataFrame) -> int | None:
    """The row at which the first shift most likely began, or None if there is no alarm.

    A weak shift can pass a few windows before one alarms, so the evidence is summed backwards.
    """
    if not windows["shifted"].any():
        return None
    earlier = windows.iloc[: windows["shifted"].argmax() + 1][::-1]
    evidence = np.log(SUSPECT / earlier["p_value"].clip(lower=1e-12)).cumsum()
    return int(earlier["start"][evidence.idxmax()])
