"""Find a model's layers by name, in network order, and choose sensible ones."""

import difflib
import hashlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs, Shape, as_inputs
from latentbn.models.keras.backend import keras, tf

N_DEFAULT_LAYERS = 3
Hook = Callable[[str, Any], Any]
_GRAPH_NAME = re.compile(r"[A-Za-z0-9.][\w.\-]*", re.ASCII)
_HOOKING = threading.RLock()
# Settings that change what a layer computes, and that Keras versions spell alike.
_FINGERPRINTED = (
    "activation",
    "strides",
    "padding",
    "pool_size",
    "dilation_rate",
    "scale",
    "offset",
)


@dataclass(frozen=True)
class LayerInfo:
    """A layer, and the shape of its output for one input."""

    name: str
    layer: keras.Layer
    shape: tuple[int, ...]


def _walk(model: keras.Model, prefix: str = "") -> Iterator[tuple[str, keras.Layer]]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _walk(layer, f"{prefix}{layer.name}/")
        if not isinstance(layer, keras.layers.InputLayer):
            yield prefix + layer.name, layer


def named_layers(model: keras.Model) -> dict[str, keras.Layer]:
    """Every layer, nested ones too. A name that occurs twice becomes `outer/inner`."""
    paths = {id(layer): (path, layer) for path, layer in _walk(model)}.values()
    counts = Counter(layer.name for _, layer in paths)
    return {layer.name if counts[layer.name] == 1 else path: layer for path, layer in paths}


def model_inputs(model: keras.Model, x: Any) -> Inputs:
    """`x` in the shape that `model` takes. A model with no `Input` is built for `x`."""
    if not isinstance(model, keras.Model):
        raise InputError(
            f"Expected a Keras model, not {type(model).__name__}. Open a file with load_model."
        )
    inputs = as_inputs(x, input_shape(model))
    if not model.built:
        model(inputs.take(slice(1)), training=False)
    return inputs


def input_shape(model: keras.Model) -> Shape | None:
    """The shape of one input, or None if the model does not state it."""
    tensors = getattr(model, "inputs", None)
    if tensors and len(tensors) > 1:
        raise InputError(
            f"The model takes {len(tensors)} inputs. Wrap it in a model that takes one array."
        )
    return tuple(tensors[0].shape[1:]) if tensors else None


@contextmanager
def hooked(model: keras.Model, hook: Hook) -> Iterator[None]:
    """Pass each layer's first output through `hook(name, output)` while the model is traced.

    Unlike a sub-model, this reaches into nested models and subclassed ones.
    """
    seen: set[str] = set()

    def wrap(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def call_and_hook(*args: Any, **kwargs: Any) -> Any:
            output = call(*args, **kwargs)
            first, *states = keras.tree.flatten(output)
            if name in seen or not tf.is_tensor(first):
                return output
            seen.add(name)
            return keras.tree.pack_sequence_as(output, [hook(name, first), *states])

        return call_and_hook

    layers = named_layers(model)
    with _HOOKING:
        for name, layer in layers.items():
            vars(layer)["call"] = wrap(name, layer.call)
        try:
            yield
        finally:
            for layer in layers.values():
                del vars(layer)["call"]


def forward(model: keras.Model, x: Any) -> Any:
    """The model's output in inference mode, even if TensorFlow would reject a layer's name."""
    layers = [model, *named_layers(model).values()]
    if isinstance(getattr(model, "input", None), list | dict):  # one input, but in a container
        x = keras.tree.pack_sequence_as(model.input, [x])
    with _HOOKING:
        odd = [(layer, layer.name) for layer in layers if not _GRAPH_NAME.fullmatch(layer.name)]
        for layer, _ in odd:
            layer.name = "layer"
        try:
            return model(x, training=False)
        finally:
            for layer, name in odd:
                layer.name = name


def compiled(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Callable[..., Any]:
    """Trace once a function from float32 batches, of any length, to batches of that length."""
    signature = [tf.TensorSpec((None, *shape), tf.float32) for shape in shapes]
    traced = tf.function(function, signature, autograph=False).get_concrete_function()

    def call(*batches: Any) -> Any:
        if len(batches[0]) != 1:
            return traced(*batches)
        # With oneDNN, a batch of one row can take a hundred times as long as a batch of two.
        doubled = traced(*(tf.concat([batch, batch], axis=0) for batch in batches))
        return keras.tree.map_structure(lambda result: result[:1], doubled)

    return call


def describe_layers(model: keras.Model, shape: tuple[int, ...]) -> list[LayerInfo]:
    """The layers in the order in which they run on inputs of `shape`."""
    layers, found = named_layers(model), []

    def note(name: str, output: Any) -> Any:
        found.append(LayerInfo(name, layers[name], tuple(output.shape[1:])))
        return output

    with hooked(model, note):
        try:
            forward(model, tf.zeros((1, *shape)))
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            raise InputError(f"The model does not take inputs of shape {shape}.") from error
    return found


def _is_nonlinear(layer: keras.Layer) -> bool:
    kinds = keras.layers
    rectifiers = (kinds.ReLU, kinds.LeakyReLU, kinds.PReLU, kinds.ELU)
    activation = getattr(getattr(layer, "layer", layer), "activation", keras.activations.linear)
    recurrent = isinstance(layer, kinds.RNN | kinds.Bidirectional)
    return recurrent or isinstance(layer, rectifiers) or activation is not keras.activations.linear


def default_layers(layers: list[LayerInfo]) -> list[LayerInfo]:
    """Up to three hidden layers: the ends of the network's stages, spread over its depth.

    A convolutional network gives the output of each of its last stages and its first dense
    layer, which for the paper's networks is the paper's choice.
    """
    leaves = [info for info in layers if not isinstance(info.layer, keras.Model)]
    head = max((i for i, info in enumerate(leaves) if info.layer.weights), default=len(leaves))
    hidden = leaves[:head]
    active = [i for i, info in enumerate(hidden) if _is_nonlinear(info.layer)]
    pools = [
        i for i, info in enumerate(hidden)
        if "Pooling" in type(info.layer).__name__ and "Global" not in type(info.layer).__name__
    ]  # fmt: skip
    flat = [i for i in active if len(hidden[i].shape) == 1]
    # Gates of 1 x 1 pixels, as in squeeze-and-excite blocks, are no stage.
    spatial = [i for i in active if np.prod(hidden[i].shape[:-1]) > 1]
    stage_ends = sorted({hidden[i].shape[:-1]: i for i in spatial}.values())
    stages = pools if len(pools) >= 2 and len(stage_ends) <= 3 * len(pools) else stage_ends
    candidates = sorted(stages + flat[:1]) if stages else flat
    if len(candidates) < N_DEFAULT_LAYERS:
        candidates = sorted({*candidates, *flat})
    candidates = candidates or active or [i for i, info in enumerate(hidden) if info.layer.weights]
    if not candidates:
        raise InputError("The model has no hidden layer to analyse. Name the layers to use.")
    if len(candidates) > N_DEFAULT_LAYERS + 1:
        candidates = candidates[1:]  # The stem of a deep network is little more than the pixels.
    picks = np.linspace(0, len(candidates) - 1, min(N_DEFAULT_LAYERS, len(candidates)))
    return [hidden[candidates[round(pick)]] for pick in picks]


def select_layers(
    model: keras.Model, shape: tuple[int, ...], names: Sequence[str] | None
) -> list[LayerInfo]:
    """The named layers in network order, or the default ones."""
    layers = describe_layers(model, shape)
    if names is None:
        return default_layers(layers)
    wanted = [names] if isinstance(names, str) else list(names)
    if not wanted:
        raise InputError("The list of layers is empty. Name some, or leave it out for the default.")
    known = [info.name for info in layers]
    for name in wanted:
        if name not in known:
            nested = [path for path in known if path.endswith(f"/{name}")]
            nearest = nested or difflib.get_close_matches(str(name), known, n=3, cutoff=0)
            raise InputError(f"The model has no layer {name!r}. Nearest: {', '.join(nearest)}.")
    return [info for info in layers if info.name in wanted]


def raw_pixel_message(model: keras.Model, inputs: Inputs) -> str | None:
    """What to tell a user whose inputs look unscaled, unless the model scales or embeds them."""
    kinds = keras.layers
    for layer in named_layers(model).values():
        if isinstance(layer, kinds.Rescaling | kinds.Normalization | kinds.Embedding):
            return None
        if layer.weights:
            break
    if not inputs.looks_like_raw_pixels():
        return None
    return (
        f"The values in {inputs.source} are whole numbers up to {inputs.sample().max():g}, and "
        "are never rescaled by guess. If the model was trained on values from 0 to 1, pass "
        "--scale 1/255 (in Python, x / 255); if it takes them as they are, pass --scale 1."
    )


def fingerprint(model: keras.Model) -> str:
    """A SHA-256 of the layers' kinds, main settings and weights, which survives re-saving."""
    digest = hashlib.sha256()
    for layer in named_layers(model).values():
        if isinstance(layer, keras.Model):
            continue
        settings = [getattr(layer, key, None) for key in _FINGERPRINTED]
        spelled: list[Any] = [
            getattr(value, "__name__", type(value).__name__) if callable(value) else value
            for value in settings
        ]
        digest.update(f"{type(layer).__name__}{[np.ravel(v).tolist() for v in spelled]}".encode())
        for weight in layer.get_weights():
            digest.update(f"{weight.shape}".encode() + np.ascontiguousarray(weight).tobytes())
    return digest.hexdigest()
