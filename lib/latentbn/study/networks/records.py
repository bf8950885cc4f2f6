"""Train the two committed networks and write their training records."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from latentbn.study.data import datasets, paths

VALIDATION_SHARE = 0.1


def validation_split(n_images: int, seed: int) -> list[np.ndarray]:
    """The row numbers that choose the epoch, and those that are trained on."""
    order = np.random.default_rng(seed).permutation(n_images)
    return np.split(order, [round(VALIDATION_SHARE * n_images)])


def train_model(dataset: str, out: Path) -> Path:
    """Train on CIFAR-10, or on the `quick` MNIST digits, and save the model and its record."""
    from latentbn.study.networks.training import RECIPES, train_cnn

    data = datasets.load_images(dataset, "quick" if dataset == "mnist" else "paper")
    recipe = RECIPES[dataset]
    held, used = validation_split(len(data.x_train), recipe.seed)
    settings = "-".join(str(value) for value in asdict(recipe).values())
    model, history = train_cnn(
        dataset,
        (data.x_train[used], data.y_train[used]),
        (data.x_train[held], data.y_train[held]),
        recipe,
        paths.cache_dir() / "training" / f"{dataset}-{settings}",
    )
    predicted = model.predict(data.x_test, verbose=0).argmax(axis=1)
    record = {
        "command": f"latentbn train {dataset}",
        "recipe": asdict(recipe),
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
    target = out / f"{dataset}_cnn.keras"
    model.save(target)
    target.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    return target


def training_record(dataset: str) -> dict[str, Any]:
    """What `train_model` wrote beside the bundled model."""
    return json.loads(
        paths.bundled("data", "models", f"{dataset}_cnn.json").read_text(encoding="utf-8")
    )
