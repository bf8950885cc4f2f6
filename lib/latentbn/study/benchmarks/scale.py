"""Many inputs and wide layers, each in a process of its own so that its peak memory shows."""

import multiprocessing
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.inputs.files import load_inputs
from latentbn.models.keras.backend import keras
from latentbn.report.analysis import analyze
from latentbn.study.benchmarks.measure import at_most, timed, with_peak_memory
from latentbn.study.benchmarks.speed import authors_forward
from latentbn.study.data.datasets import LAYERS, load_images, load_network

RESNET_STAGES = ("conv3_block4_out", "conv4_block6_out", "conv5_block3_out")


def _in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _fit_and_score(path: Path) -> tuple[float, float]:
    bn, x = Abstraction(load_network("mnist", "paper"), LAYERS), load_inputs(path, scale=1 / 255)
    return with_peak_memory(lambda: bn.fit(x).probability(x))


def _fit_resnet(path: Path) -> tuple[float, float]:
    # Time and memory do not depend on the weights' values, so none are downloaded.
    bn = Abstraction(keras.applications.ResNet50(weights=None), RESNET_STAGES, pooling="mean")
    return with_peak_memory(lambda: bn.fit(load_inputs(path, scale=1 / 255)))


def many_inputs(count: int = 600_000) -> pd.DataFrame:
    """Fit and score MNIST's training images, repeated up to `count`, and a tenth as many."""
    pixels = np.round(load_images("mnist", "paper").x_train * 255).astype(np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        path, measured = Path(folder) / "inputs.npy", []
        for size in (count // 10, count):
            np.save(path, np.resize(pixels, (size, *pixels.shape[1:])))
            measured.append(_in_new_process(_fit_and_score, path))
    (small_seconds, _), (seconds, memory) = measured
    work, tenth = f"Fit and score {count:,} inputs", f"{count // 10:,} inputs"
    rows = [
        at_most(work, tenth, seconds, small_seconds, "s", 11),
        at_most("Its peak memory, beyond the mapped file", "the budget", memory, 3, "GB", 1),
    ]
    return pd.DataFrame(rows)


def one_pass() -> pd.DataFrame:
    """What 38,000 more inputs add to `analyze`, beside a bare forward pass over as many."""
    model, x = load_network("mnist", "paper"), load_images("mnist", "paper").x_train[:40_000]
    (forward, peer), seconds = authors_forward(), {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for count in (40_000, 2_000):  # The larger first, so that warming up counts against us.
            np.save(path := Path(folder) / f"{count}.npy", x[:count])
            seconds[count], _ = timed(partial(analyze, model, path, Path(folder) / "analysis"))
    added, (bare, _) = seconds[40_000] - seconds[2_000], timed(partial(forward, x[2_000:]))
    return pd.DataFrame(
        [at_most("analyze, from 2,000 to 40,000 inputs", peer, added, bare, "s", 2.2)]
    )


def wide_layers(count: int = 2_000) -> pd.DataFrame:
    """Fit three pooled stages of a ResNet-50 on random images of 224 x 224."""
    with tempfile.TemporaryDirectory() as folder:
        path, rng = Path(folder) / "inputs.npy", np.random.default_rng(0)
        np.save(path, rng.integers(256, size=(count, 224, 224, 3), dtype=np.uint8))
        _, memory = _in_new_process(_fit_resnet, path)
    work = f"ResNet-50, {count:,} inputs: peak memory"
    return pd.DataFrame([at_most(work, "the budget", memory, 4, "GB", 1)])
