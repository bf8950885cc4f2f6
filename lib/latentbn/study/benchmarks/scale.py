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
from latentbn.study.benchmarks.measure import at_most, best_times, with_peak_memory
from latentbn.study.benchmarks.speed import bare_forward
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


def many_inputs() -> pd.DataFrame:
    """Fit and score MNIST's training set, once and ten times over, from a mapped file."""
    pixels = np.round(load_images("mnist", "paper").x_train * 255).astype(np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        path, measured = Path(folder) / "inputs.npy", []
        for copies in (1, 10):
            np.save(path, np.tile(pixels, (copies, 1, 1, 1)))
            measured.append(_in_new_process(_fit_and_score, path))
    (small_seconds, _), (seconds, memory) = measured
    rows = [
        at_most("Fit and score 600,000 inputs", "60,000 inputs", seconds, small_seconds, "s", 11),
        at_most("Its peak memory, beyond the mapped file", "the budget", memory, 3, "GB", 1),
    ]
    return pd.DataFrame(rows)


def one_pass() -> pd.DataFrame:
    """What 38,000 more inputs add to `analyze`, beside a bare forward pass over as many."""
    model, x = load_network("mnist", "paper"), load_images("mnist", "paper").x_train[:40_000]
    forward, size = bare_forward(model, x)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        works: dict[Any, Callable[[], Any]] = {"bare": partial(forward, x[2_000:])}
        for count in (2_000, 40_000):
            np.save(path := Path(folder) / f"{count}.npy", x[:count])
            works[count] = partial(analyze, model, path, Path(folder) / "analysis")
        times = best_times(works)
    added, peer = times[40_000] - times[2_000], f"forward pass, batches of {size}"
    row = at_most("analyze, from 2,000 to 40,000 inputs", peer, added, times["bare"], "s", 2.2)
    return pd.DataFrame([row])


def wide_layers() -> pd.DataFrame:
    """Fit three pooled stages of a ResNet-50 on 2,000 random images of 224 x 224."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "inputs.npy"
        np.save(
            path, np.random.default_rng(0).integers(256, size=(2000, 224, 224, 3), dtype=np.uint8)
        )
        _, memory = _in_new_process(_fit_resnet, path)
    return pd.DataFrame(
        [at_most("ResNet-50, 2,000 inputs: peak memory", "the budget", memory, 4, "GB", 1)]
    )
