"""Networks that a notebook makes on the spot: tabular, with a shortcut, and untrained."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

from latentbn.models.keras.backend import keras

TRAINING_ROWS, CLEAN_ROWS = 200, 300
PATCH_SIDE = 3


def write_example(folder: str | Path) -> tuple[Path, Path, Path]:
    """Train a dense network on the breast-cancer data; write `model.keras`, `clean.csv`, `new.csv`.

    The network has seen no row of either table. In `new.csv` the area columns have drifted to
    twice their values.
    """
    folder, data = Path(folder), load_breast_cancer(as_frame=True)
    order = np.random.default_rng(0).permutation(len(data.target))
    training, clean, new = np.split(order, [TRAINING_ROWS, TRAINING_ROWS + CLEAN_ROWS])
    x, layers = data.data.to_numpy(np.float32)[training], keras.layers
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((x.shape[1],)),
            layers.Normalization(mean=x.mean(axis=0), variance=x.var(axis=0)),
            layers.Dense(32, activation="relu", name="hidden_1"),
            layers.Dense(16, activation="relu", name="hidden_2"),
            layers.Dense(1, activation="sigmoid", name="benign"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy")
    model.fit(x, data.target.to_numpy()[training], epochs=15, verbose=0)
    drifted = data.data.iloc[new].copy()
    drifted[[name for name in drifted if "area" in name]] *= 2
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.keras")
    data.data.iloc[clean].to_csv(folder / "clean.csv", index=False)
    drifted.to_csv(folder / "new.csv", index=False)
    return folder / "model.keras", folder / "clean.csv", folder / "new.csv"


def patch_at(top: int, left: int) -> tuple[slice, slice]:
    """The rows and columns of the patch."""
    return slice(top, top + PATCH_SIDE), slice(left, left + PATCH_SIDE)


def with_patch(x: np.ndarray, marked: np.ndarray, patch: tuple[slice, slice]) -> np.ndarray:
    """A copy of the images in which the `marked` ones have the patch."""
    x = x.copy()
    x[(marked, *patch)] = 1
    return x


def train_small(x: np.ndarray, y: np.ndarray, seed: int, epochs: int = 6) -> keras.Model:
    """One convolution and one hidden dense layer, which train in a second or two."""
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input(x.shape[1:]),
            layers.Conv2D(8, 4, strides=2, padding="same", activation="relu", name="convolution"),
            layers.Flatten(),
            layers.Dense(32, activation="relu", name="hidden"),
            layers.Dense(int(y.max()) + 1, activation="softmax"),
        ],
        name="small_cnn",
    )
    model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=100, epochs=epochs, verbose=0)
    return model


def untrained(model: keras.Model, seed: int = 0, after: str | None = None) -> keras.Model:
    """A copy of a chain of layers with new random weights: all, or those `after` one layer."""
    keras.utils.set_random_seed(seed)
    copy, names = keras.models.clone_model(model), [layer.name for layer in model.layers]
    for name in names[: names.index(after) + 1] if after else []:
        copy.get_layer(name).set_weights(model.get_layer(name).get_weights())
    return copy
