"""Train one of the paper's architectures, keeping the epoch that validates best."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from latentbn.models.keras.backend import keras
from latentbn.study.networks.architectures import build_cnn, build_small_cnn, fold_normalisation


@dataclass(frozen=True)
class Recipe:
    """AdamW with a warm-up and cosine decay, on randomly shifted and flipped images."""

    epochs: int
    flip: bool
    max_shift: int = 2
    batch_size: int = 64
    learning_rate: float = 2e-3
    weight_decay: float = 0.05
    seed: int = 0


RECIPES = {"mnist": Recipe(epochs=15, flip=False), "cifar10": Recipe(epochs=20, flip=True)}
SMALL_RECIPE = {"batch_size": 64, "most_epochs": 20, "patience": 2}


def augment(images: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
    """Shift each image by up to `max_shift` pixels, and mirror about half if the recipe flips."""
    pad = recipe.max_shift
    padded = np.pad(images, [(0, 0), (pad, pad), (pad, pad), (0, 0)], mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:3], axis=(1, 2))
    top, left = rng.integers(2 * pad + 1, size=(2, len(images)))
    shifted = np.moveaxis(windows[np.arange(len(images)), top, left], 1, -1)
    if recipe.flip:
        mirrored = rng.random(len(images)) < 0.5
        shifted[mirrored] = shifted[mirrored, :, ::-1]
    return shifted


def _compiled(dataset: str, recipe: Recipe, n_inputs: int) -> keras.Model:
    steps = -(-n_inputs // recipe.batch_size)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps * (recipe.epochs - 1), warmup_target=recipe.learning_rate, warmup_steps=steps
    )
    model = build_cnn(dataset, for_training=True)
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=recipe.weight_decay)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def train_cnn(
    dataset: str,
    training: tuple[np.ndarray, np.ndarray],
    validation: tuple[np.ndarray, np.ndarray],
    recipe: Recipe,
    checkpoints: Path,
) -> tuple[keras.Model, pd.DataFrame]:
    """Return the best network and the history by epoch. It resumes from `checkpoints`."""
    keras.utils.set_random_seed(recipe.seed)
    checkpoints.mkdir(parents=True, exist_ok=True)
    log = checkpoints / "history.csv"
    history = pd.read_csv(log).to_dict("records") if log.exists() else []
    images, labels = training
    if history:
        model = keras.saving.load_model(checkpoints / f"{len(history)}.keras")
    else:
        model = _compiled(dataset, recipe, len(images))
    for epoch in range(len(history), recipe.epochs):
        fitted = model.fit(
            augment(images, recipe, np.random.default_rng([recipe.seed, epoch])),
            labels,
            batch_size=recipe.batch_size,
            validation_data=validation,
            initial_epoch=epoch,
            epochs=epoch + 1,
            verbose=2,
        )
        model.save(checkpoints / f"{epoch + 1}.keras")
        history.append({"epoch": epoch + 1} | {k: v[0] for k, v in fitted.history.items()})
        pd.DataFrame(history).to_csv(log, index=False)
    table = pd.DataFrame(history)
    best = table["epoch"][table["val_accuracy"].idxmax()]
    return fold_normalisation(
        keras.saving.load_model(checkpoints / f"{best}.keras"), dataset
    ), table


def train_small_cnn(
    training: tuple[np.ndarray, np.ndarray], validation: tuple[np.ndarray, np.ndarray], seed: int
) -> tuple[keras.Model, pd.DataFrame]:
    """Figure 1's network and its history: plain Adam, until validation accuracy stops rising."""
    keras.utils.set_random_seed(seed)
    model = build_small_cnn()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    stopping = keras.callbacks.EarlyStopping(
        "val_accuracy", patience=SMALL_RECIPE["patience"], restore_best_weights=True
    )
    history = model.fit(
        *training,
        batch_size=SMALL_RECIPE["batch_size"],
        epochs=SMALL_RECIPE["most_epochs"],
        validation_data=validation,
        callbacks=[stopping],
        verbose=2,
    )
    plain = build_small_cnn()  # without the optimiser's state
    plain.set_weights(model.get_weights())
    return plain, pd.DataFrame({"epoch": np.add(history.epoch, 1)} | history.history)
