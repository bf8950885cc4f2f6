"""Fitting and scoring: beside a bare forward pass, beside pgmpy, and at ten times the size."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from networks import BATCHES_AT_ONCE, Network, batches, networks
from timing import comparison, repeated_times, timed

import latentbn as lb
from latentbn.models.keras.backend import tf
from latentbn.study import LAYERS

BATCH_SIZES = (16, 32, 64, 128, 256, 512, 1024, 2048)
PGMPY_ROWS = 200


def bare_pass(network: Network, x: np.ndarray, rounds: int) -> tuple[Callable[[], Any], str]:
    """The network alone on `x`, at the batch size that is fastest on all of `x`, and its name."""
    if network.framework == "Keras":
        signature = [tf.TensorSpec((None, *x.shape[1:]))]
        graph = tf.function(lambda batch: network.model(batch, training=False), signature)

        def forward(size: int) -> Any:
            with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
                return list(pool.map(lambda it: graph(tf.constant(it)).numpy(), batches(x, size)))

        graph(x[:1])  # to trace it
    else:

        @torch.no_grad()
        def forward(size: int) -> Any:
            return [network.model(torch.from_numpy(batch)) for batch in batches(x, size)]

    times = repeated_times({size: partial(forward, size) for size in BATCH_SIZES}, min(rounds, 2))
    best = times.min().idxmin()
    return partial(forward, best), f"A bare pass in batches of {best}"


def beside_forward_pass(n_fit: int, n_score: int, rounds: int) -> pd.DataFrame:
    """Fitting, from a new object each time, and three kinds of scoring."""
    rows = []
    for network in networks():
        framework, model, train, test = network
        x, new, sample = train[:n_fit], test[:n_score], min(n_fit, 2_000)
        bn = lb.Abstraction(model, LAYERS).fit(x[:sample])
        monitor = lb.Monitor(model, LAYERS).fit(x[:sample])
        monitor.calibrate(train[sample : 2 * sample])
        fitting = {"Abstraction.fit": lambda x, model=model: lb.Abstraction(model, LAYERS).fit(x)}
        scoring = {
            "probability": bn.probability,
            "Monitor.score": monitor.score,
            "Monitor.compare": monitor.compare,
        }
        for images, calls in (x, fitting), (new, scoring):
            bare, beside = bare_pass(network, images, rounds)
            works = {name: partial(call, images) for name, call in calls.items()}
            times = repeated_times(works | {"bare": bare}, rounds)
            for name in calls:
                work = f"`{name}` on {len(images):,} images, {framework}"
                rows.append(comparison(work, beside, times[name], times["bare"]))
    return pd.DataFrame(rows)


def beside_pgmpy(n_rows: int, rounds: int) -> pd.DataFrame:
    """pgmpy scores one row at a time, so its time for that is extrapolated from a few rows."""
    _, model, train, _ = networks()[0]
    bn = lb.Abstraction(model, LAYERS).fit(train[:n_rows])
    codes, ours, theirs = bn.transform(train[:n_rows]), bn.network_, bn.to_pgmpy()
    frame = pd.DataFrame(codes, columns=list(theirs.nodes))
    sample = frame.head(PGMPY_ROWS).to_dict("records")
    works = {
        "our score": lambda: ours.probability(codes),
        "their score": lambda: list(map(theirs.get_state_probability, sample)),
        "our fit": lambda: type(ours)(ours.interval_counts).fit(codes),
        "their fit": lambda: type(theirs)(theirs.edges).fit(frame),
    }
    np.testing.assert_allclose(works["their score"](), works["our score"]()[: len(sample)])
    times = repeated_times(works, rounds)
    times["their score"] *= n_rows / len(sample)
    names = {
        "score": f"Score {n_rows:,} rows of intervals",
        "fit": f"Count the tables of {n_rows:,} rows",
    }
    return pd.DataFrame(
        comparison(work, "pgmpy", times[f"our {key}"], times[f"their {key}"])
        for key, work in names.items()
    )


def growth(n_images: int) -> pd.DataFrame:
    """Fit and score the training images, repeated up to `n_images`, and a tenth as many."""
    _, model, train, _ = networks()[0]
    pixels = np.round(train[:n_images] * 255).astype(np.uint8)

    def fit_and_score(path: Path) -> None:
        x = lb.load_inputs(path, scale=1 / 255)
        lb.Abstraction(model, LAYERS).fit(x).probability(x)

    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for size in n_images, n_images // 10:  # Warming up counts against the larger.
            np.save(path := Path(folder) / f"{size}.npy", np.resize(pixels, (size, 28, 28, 1)))
            seconds.append(timed(partial(fit_and_score, path))[0])
    work, beside = f"Fit and score {n_images:,} images", f"The same on {n_images // 10:,}"
    return pd.DataFrame([comparison(work, beside, *seconds)])
