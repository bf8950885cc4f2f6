"""Train the committed networks, and write and draw their training records."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from latentbn.drawing import panels
from latentbn.errors import require_count
from latentbn.study import datasets, paths

VALIDATION_SHARE = 0.1
SMALL = "mnist_small"


def validation_split(n_images: int, seed: int) -> list[np.ndarray]:
    """The row numbers that choose the epoch, and those that are trained on."""
    order = np.random.default_rng(seed).permutation(n_images)
    return np.split(order, [round(VALIDATION_SHARE * n_images)])


def _file_name(dataset: str, seed: int) -> str:
    if dataset == SMALL:
        return f"{SMALL}_{seed}"
    return f"{dataset}_cnn_{seed}" if seed else f"{dataset}_cnn"


def train_model(dataset: str, out: Path, seed: int = 0) -> Path:
    """Train a network, and save it and its record.

    `mnist` uses the `quick` digits, and `mnist_small`, Figure 1's network, all of MNIST.
    """
    from latentbn.study import training

    require_count("seed", seed, 0, 2**32 - 1)
    profile = "quick" if dataset == "mnist" else "paper"
    data = datasets.load_images("mnist" if dataset == SMALL else dataset, profile)
    held, used = validation_split(len(data.x_train), seed)
    parts = [(data.x_train[rows], data.y_train[rows]) for rows in (used, held)]
    if dataset == SMALL:
        settings = training.SMALL_RECIPE | {"seed": seed}
        model, history = training.train_small_cnn(parts[0], parts[1], seed)
    else:
        recipe = replace(training.RECIPES[dataset], seed=seed)
        settings = asdict(recipe)
        folder = paths.cache_dir() / "training" / "-".join(map(str, [dataset, *settings.values()]))
        model, history = training.train_cnn(dataset, parts[0], parts[1], recipe, folder)
    predicted = model.predict(data.x_test, verbose=0).argmax(axis=1)
    record = {
        "command": f"latentbn train {dataset} --seed {seed}"
        if seed
        else f"latentbn train {dataset}",
        "recipe": settings,
        "parameters": model.count_params(),
        "n_train": len(used),
        "n_validation": len(held),
        "n_test": len(predicted),
        "chosen_epoch": int(history["epoch"][history["val_accuracy"].idxmax()]),
        "validation_accuracy": round(float(history["val_accuracy"].max()), 4),
        "test_accuracy": float(np.mean(predicted == data.y_test)),
        "history": history.round(4).to_dict("list"),
    }
    out.mkdir(parents=True, exist_ok=True)
    target = out / f"{_file_name(dataset, seed)}.keras"
    model.save(target)
    target.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    return target


def bundled_model(dataset: str, seed: int = 0) -> Path:
    """The committed file that `train_model` wrote."""
    return paths.bundled("data", "models", f"{_file_name(dataset, seed)}.keras")


def training_record(dataset: str, seed: int = 0) -> dict[str, Any]:
    """What `train_model` wrote beside the bundled model."""
    return json.loads(bundled_model(dataset, seed).with_suffix(".json").read_text(encoding="utf-8"))


def training_curves(histories: Mapping[str, pd.DataFrame]) -> Figure:
    """Accuracy by epoch on the augmented training images and on the validation images."""
    figure, axes = panels((4.5 * len(histories), 2.8), 1, len(histories))
    for ax, (title, history) in zip(axes, histories.items(), strict=True):
        ax.plot(history["epoch"], history["accuracy"], label="training (augmented)")
        ax.plot(history["epoch"], history["val_accuracy"], label="validation")
        ax.set(title=title, xlabel="epoch", ylabel="accuracy")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
    return figure
