"""Networks that a notebook makes on the spot: the tabular example, and a small one for images."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from latentbn.atomic import OwnFiles
from latentbn.models.keras.backend import keras

TRAINING_ROWS, CLEAN_ROWS = 200, 300
PATCH_SIDE = 3


def write_example(folder: str | Path) -> tuple[Path, Path, Path]:
    """Train a dense network on the breast-cancer data; write `model.keras`, `clean.csv`, `new.csv`.

    The network has seen no row of either table. In `new.csv` the area columns have drifted to
    twice their values. `clean_labels.csv` and `new_labels.csv` have the diagnoses. No file of the
    user's is replaced.
    """
    folder, data = Path(folder), load_breast_cancer(as_frame=True)
    own = OwnFiles(folder, "example", "Write the example into another folder.")
    own.require_free(["model.keras", "clean.csv", "new.csv"])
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
    labels = pd.DataFrame({"label": data.target_names[data.target]})
    tables = {"clean": data.data.iloc[clean], "new": drifted}
    tables |= {"clean_labels": labels.iloc[clean], "new_labels": labels.iloc[new]}
    with own.staged() as scratch:
        model.save(scratch / "model.keras")
        for name, table in tables.items():
            table.to_csv(scratch / f"{name}.csv", index=False)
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
