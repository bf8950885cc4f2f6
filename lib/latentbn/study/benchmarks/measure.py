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


def best_times(works: dict[Any, Callable[[], Any]], rounds: int = 3) -> dict[Any, float]:
    """Each work's best time. They take turns, so that a slow spell hits them all alike."""
    times = pd.DataFrame(
        [{i: timed(w)[0] for i, w in enumerate(works.values())} for _ in range(rounds)]
    )
    return dict(zip(works, times.min(), strict=True))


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


def at_most(
    work: str, beside: str, ours: float, peer: float, unit: str, target: float
) -> dict[str, Any]:
    """A row whose ratio is ours / peer."""
    ratio = ours / peer
    row = {"work": work, "beside": beside, "ours": ours, "peer": peer, "unit": unit, "ratio": ratio}
    return row | {"target": f"at most {target:g}x", "met": ratio <= target}


def at_least(
    work: str, beside: str, ours: float, peer: float, unit: str, target: float
) -> dict[str, Any]:
    """A row whose ratio is peer / ours."""
    gain = {"ratio": peer / ours, "target": f"at least {target:,g}x", "met": peer / ours >= target}
    return at_most(work, beside, ours, peer, unit, target) | gain


def hardware() -> pd.DataFrame:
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
    } | {name: version(name) for name in PACKAGES}
    return pd.DataFrame(facts.items(), columns=["item", "value"])
