"""Build the paper's networks, with the authors' layer names, train them, and keep a record."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import require_count
from latentbn.models.keras.backend import keras
from latentbn.study import datasets, paths

VALIDATION_SHARE = 0.1
SMALL = "mnist_small"


@dataclass(frozen=True)
class Architecture:
    """Four unpadded 3 x 3 convolutions with two poolings, then dense layers and a softmax."""

    input_shape: tuple[int, int, int]
    dense_units: tuple[int, ...]


ARCHITECTURES = {
    "mnist": Architecture((28, 28, 1), (200, 200)),
    "cifar10": Architecture((32, 32, 3), (512,)),
}
N_CLASSES = 10


def build_cnn(dataset: str, for_training: bool = False) -> keras.Model:
    """Build the network for `dataset`; `for_training` adds batch normalisation and dropout."""
    architecture, layers = ARCHITECTURES[dataset], keras.layers
    stack = [keras.Input(architecture.input_shape, name="image")]
    for number, filters in enumerate((32, 32, 64, 64), start=1):
        stack.append(layers.Conv2D(filters, 3, name=f"conv2d_{number}"))
        if for_training:
            stack.append(layers.BatchNormalization(momentum=0.9, name=f"conv2d_{number}_norm"))
        stack.append(layers.Activation("relu", name=f"activation_{number}"))
        if number % 2 == 0:
            stack.append(layers.MaxPooling2D(name=f"max_pooling2d_{number // 2}"))
            if for_training:
                stack.append(layers.Dropout(0.1))
    stack.append(layers.Flatten(name="flatten_1"))
    for number, units in enumerate(architecture.dense_units, start=1):
        stack.append(layers.Dense(units, name=f"dense_{number}"))
        stack.append(layers.Activation("relu", name=f"activation_{number + 4}"))
        if for_training:
            stack.append(layers.Dropout(0.3))
    last = len(architecture.dense_units) + 1
    stack.append(layers.Dense(N_CLASSES, name=f"dense_{last}"))
    stack.append(layers.Activation("softmax", name=f"activation_{last + 4}"))
    return keras.Sequential(stack, name=f"{dataset}_cnn")


def build_small_cnn() -> keras.Model:
    """The architecture of the authors' `mnist_small.h5`, which is behind the paper's two tables."""
    layers = keras.layers
    stack = [
        keras.Input(ARCHITECTURES["mnist"].input_shape, name="image"),
        layers.Conv2D(8, 3, name="conv2d"),
        layers.Activation("relu", name="activation"),
        layers.Flatten(name="flatten"),
        layers.Dense(42, name="dense"),
        layers.Activation("relu", name="activation_1"),
        layers.Dense(N_CLASSES, name="dense_1"),
        layers.Activation("softmax", name="activation_2"),
    ]
    return keras.Sequential(stack, name="mnist_small")


def fold_normalisation(trained: keras.Model, dataset: str) -> keras.Model:
    """Return the paper's plain architecture, computing the same function as `trained`.

    At inference, batch normalisation is an affine map per channel, so it merges into the
    convolution before it.
    """
    plain = build_cnn(dataset)
    for layer in plain.layers:
        if not layer.weights:
            continue
        kernel, bias = trained.get_layer(layer.name).get_weights()
        if isinstance(layer, keras.layers.Conv2D):
            norm = trained.get_layer(f"{layer.name}_norm")
            gamma, beta, mean, variance = norm.get_weights()
            gain = gamma / (variance + norm.epsilon) ** 0.5
            kernel, bias = kernel * gain, (bias - mean) * gain + beta
        layer.set_weights([kernel, bias])
    return plain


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
    trained = keras.saving.load_model(checkpoints / f"{best}.keras")
    return fold_normalisation(trained, dataset), table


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
    require_count("seed", seed, 0, 2**32 - 1)
    profile = "quick" if dataset == "mnist" else "paper"
    data = datasets.load_images("mnist" if dataset == SMALL else dataset, profile)
    held, used = validation_split(len(data.x_train), seed)
    parts = [(data.x_train[rows], data.y_train[rows]) for rows in (used, held)]
    if dataset == SMALL:
        settings = SMALL_RECIPE | {"seed": seed}
        model, history = train_small_cnn(parts[0], parts[1], seed)
    else:
        recipe = replace(RECIPES[dataset], seed=seed)
        settings = asdict(recipe)
        folder = paths.cache_dir() / "training" / "-".join(map(str, [dataset, *settings.values()]))
        model, history = train_cnn(dataset, parts[0], parts[1], recipe, folder)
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
