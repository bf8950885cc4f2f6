"""The clock, and the rows of the table."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Wall-clock seconds, and the result."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def repeated_times(works: dict[Any, Callable[[], Any]], rounds: int) -> pd.DataFrame:
    """A row of times per round. The works take turns, so that a slow spell hits them all alike."""
    return pd.DataFrame([{name: timed(w)[0] for name, w in works.items()} for _ in range(rounds)])


def comparison(work: str, beside: str, ours: ArrayLike, peer: ArrayLike) -> dict[str, Any]:
    """Each side's median seconds, and the extremes of ours / peer if there are several rounds."""
    ratios = np.divide(ours, peer)
    lowest, highest = (ratios.min(), ratios.max()) if ratios.size > 1 else (np.nan, np.nan)
    row = {"work": work, "beside": beside, "ours": np.median(ours), "peer": np.median(peer)}
    return row | {"lowest": lowest, "highest": highest}
