"""Clocks, memory gauges and the rows of the benchmark tables."""

import os
import platform
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

PACKAGES = (
    "tensorflow",
    "keras",
    "adversarial-robustness-toolbox",
    "pgmpy",
    "scikit-learn",
    "numpy",
)


@dataclass
class Cost:
    """What a block of code took. Memory is the peak of its own allocations, if they were traced."""

    seconds: float = float("nan")
    cpu_seconds: float = float("nan")
    peak_megabytes: float = float("nan")


@contextmanager
def measured(memory: bool = False) -> Iterator[Cost]:
    """Fill in a `Cost` when the block ends."""
    if memory:
        tracemalloc.start()
    cost, started, cpu_started = Cost(), time.perf_counter(), time.process_time()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - started
        cost.cpu_seconds = time.process_time() - cpu_started
        if memory:
            cost.peak_megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Wall-clock seconds, and the result."""
    with measured() as cost:
        result = work()
    return cost.seconds, result


def repeated_times(works: dict[Any, Callable[[], Any]], rounds: int = 3) -> pd.DataFrame:
    """A row of times per round. The works take turns, so that a slow spell hits them all alike."""
    return pd.DataFrame([{name: timed(w)[0] for name, w in works.items()} for _ in range(rounds)])


def best_times(works: dict[Any, Callable[[], Any]], rounds: int = 3) -> dict[Any, float]:
    """Each work's best time."""
    return dict(zip(works, repeated_times(works, rounds).min(), strict=True))


def with_peak_memory(work: Callable[[], Any]) -> tuple[float, float]:
    """Seconds, and this process's peak resident GB. On Linux, mapped files are left out."""
    process, done, peak = psutil.Process(), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.02):
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))

    threading.Thread(target=watch, daemon=True).start()
    try:
        return timed(work)[0], peak[0] / 1e9
    finally:
        done.set()


def _row(work: str, beside: str, ours: Any, peer: Any, unit: str, gain: bool) -> dict[str, Any]:
    """The medians and their ratio. With several rounds, the lowest and highest round's too."""
    above, below = (peer, ours) if gain else (ours, peer)
    row = {"work": work, "beside": beside, "ours": np.median(ours), "peer": np.median(peer)}
    row |= {"unit": unit, "ratio": np.median(above) / np.median(below)}
    if np.size(ours) > 1:
        row |= {"lowest": np.min(above / below), "highest": np.max(above / below)}
    return row


def at_most(
    work: str, beside: str, ours: Any, peer: Any, unit: str, target: float
) -> dict[str, Any]:
    """A row whose ratio is ours / peer. Each is a number, or a series with one per round."""
    row = _row(work, beside, ours, peer, unit, gain=False)
    return row | {"target": f"at most {target:g}x", "met": row["ratio"] <= target}


def at_least(
    work: str, beside: str, ours: Any, peer: Any, unit: str, target: float
) -> dict[str, Any]:
    """A row whose ratio is peer / ours."""
    row = _row(work, beside, ours, peer, unit, gain=True)
    return row | {"target": f"at least {target:,g}x", "met": row["ratio"] >= target}


def hardware(*peers: str) -> pd.DataFrame:
    """The machine and the versions that a run was measured on."""
    from latentbn.models.keras.backend import tf

    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    facts = {
        "processor": names[0] if names else platform.processor(),
        "cores": os.cpu_count(),
        "GPUs": len(tf.config.list_physical_devices("GPU")),
        "memory (GiB)": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    } | {name: version(name) for name in (*PACKAGES, *peers)}
    return pd.DataFrame(facts.items(), columns=["item", "value"])
