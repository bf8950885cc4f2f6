"""The paper's convolutional networks, with the layer names of the authors' models."""

from dataclasses import dataclass

from latentbn.models.keras.backend import keras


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
    """The MNIST network of the authors' scripts that has the layer names of their Figure 1."""
    layers = keras.layers
    stack = [
        keras.Input(ARCHITECTURES["mnist"].input_shape, name="image"),
        layers.Conv2D(8, 3, name="conv2d"),
        layers.Activation("relu", name="activation"),
        layers.MaxPooling2D(name="max_pooling2d"),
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
