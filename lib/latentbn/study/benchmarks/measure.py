"""Clocks, memory gauges and the rows of the benchmark tables."""

import os
import platform
import threading
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from latentbn.models.keras.backend import tf

PACKAGES = (
    "tensorflow",
    "keras",
    "adversarial-robustness-toolbox",
    "pgmpy",
    "scikit-learn",
    "numpy",
)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Wall-clock seconds, and the result."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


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
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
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
