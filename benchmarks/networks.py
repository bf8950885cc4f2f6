"""The authors' MNIST network in both frameworks, so that they are compared on equal terms."""

from collections import OrderedDict
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from torch import nn

import latentbn as lb
from latentbn.study import load_images, load_network

# As in the library, a compiled Keras model runs two batches at a time, and a module one.
BATCHES_AT_ONCE = 2


class Network(NamedTuple):
    """A model, with images in its own layout."""

    framework: str
    model: Any
    train: np.ndarray
    test: np.ndarray


@cache
def networks() -> tuple[Network, Network]:
    """The Keras model, and a PyTorch module with the same weights."""
    model, data = load_network("mnist", "paper"), load_images("mnist", "paper")
    parts, before = OrderedDict(), data.x_test.shape[1:]
    for layer in model.layers[:-1]:  # without the softmax
        parts[layer.name] = _torch_layer(layer, before)
        before = before if type(layer).__name__ == "Flatten" else layer.output.shape[1:]
    module = nn.Sequential(parts).eval()
    train, test = (np.moveaxis(x, -1, 1).copy() for x in (data.x_train, data.x_test))
    np.testing.assert_allclose(
        lb.logits(module, test[:100]),
        lb.logits(model, data.x_test[:100]),
        atol=1e-3,
        err_msg="The PyTorch copy gives other logits.",
    )
    original = Network("Keras", model, data.x_train, data.x_test)
    return original, Network("PyTorch", module, train, test)


def _torch_layer(layer: Any, before: tuple[int, ...]) -> nn.Module:
    kind, weights = type(layer).__name__, layer.get_weights()
    if kind == "Conv2D":
        made = nn.Conv2d(*weights[0].shape[2:], layer.kernel_size, layer.strides)
        kernel = weights[0].transpose(3, 2, 0, 1)
    elif kind == "Dense":  # PyTorch flattens an image with its channels first.
        made, kernel = nn.Linear(*weights[0].shape), weights[0].reshape(*before, -1)
        kernel = np.moveaxis(kernel, -2, 0).reshape(weights[0].shape).T
    else:
        return {"MaxPooling2D": nn.MaxPool2d(2), "Flatten": nn.Flatten()}.get(kind, nn.ReLU())
    made.weight.data[:], made.bias.data[:] = map(made.weight.new_tensor, (kernel, weights[1]))
    return made


def batches(x: np.ndarray, size: int) -> list[np.ndarray]:
    """Consecutive views of `size` rows."""
    return np.split(x, range(size, len(x), size))
