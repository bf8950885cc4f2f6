"""Small networks that are given a shortcut: a bright patch on every image of one class."""

import numpy as np

from latentbn.models.keras.backend import keras

PATCH_SIDE = 3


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
