"""`latentbn rank` on generated churn tables, beside a random forest's permutation importance."""

import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from latentbn.progress import progress
from latentbn.study.benchmarks.measure import measured
from latentbn.study.data.churn import DRIVERS, NOISE, TARGET, churn_table
from latentbn.study.experiments.ranking import permutation_scores


def run_command(table: pd.DataFrame) -> pd.DataFrame:
    """The command's output, with whether it warned and what its whole process cost."""
    with tempfile.TemporaryDirectory() as folder:
        source, log = Path(folder) / "table.csv", Path(folder) / "notes.txt"
        table.to_csv(source, index=False, encoding="utf-8")
        command = [sys.executable, "-m", "latentbn", "rank", source, "--target", TARGET]
        with log.open("wb") as stream:
            process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=stream)
            seconds = peak = 0.0
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    seconds = sum(process.cpu_times()[:2])
                    peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
        output, notes = process.communicate()[0], log.read_text(encoding="utf-8")
    if process.returncode:
        raise RuntimeError(f"latentbn rank failed: {notes}")
    return pd.read_csv(io.BytesIO(output)).assign(
        warned="no better than chance" in notes, cpu_seconds=seconds, peak_gb=peak / 1e9
    )


def run_forest(table: pd.DataFrame) -> pd.DataFrame:
    """The same for the forest, which is spared the IDs, dates and free text."""
    with measured() as cost:
        scores = permutation_scores(table[[*DRIVERS, *NOISE]], table[TARGET])
    return pd.DataFrame(
        {"feature": scores.index, "relevance": scores.to_numpy(), "cpu_seconds": cost.cpu_seconds}
    )


def churn_rankings(seeds: Iterable[int] = range(10), n_rows: int = 10_000) -> pd.DataFrame:
    """A row per seed, run and column. The runs: `rank`, `rank` on shuffled labels, the forest."""
    parts = []
    for seed in progress(seeds, "Tables"):
        table = churn_table(n_rows, seed)
        labels = np.random.default_rng([seed, 1]).permutation(table[TARGET].to_numpy())
        runs = {
            "rank": run_command(table),
            "rank, shuffled labels": run_command(table.assign(**{TARGET: labels})),
            "forest": run_forest(table),
        }
        parts += [part.assign(seed=seed, run=name) for name, part in runs.items()]
    rankings = pd.concat(parts, ignore_index=True)
    return rankings.assign(is_driver=rankings["feature"].isin(DRIVERS))
