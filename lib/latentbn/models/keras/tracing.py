"""Run a Keras model with hooks on its layers, compile it, and follow its graph back."""

import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from latentbn.models.keras.backend import keras, tf

_GRAPH_NAME = re.compile(r"[A-Za-z0-9.][\w.\-]*", re.ASCII)
_HOOKING = threading.RLock()
# Keras attaches the input of a softmax or sigmoid to its output, for its own losses.
ATTACHED_LOGITS = "_keras_logits"
_SQUASHING = {"Softmax": "softmax", "Sigmoid": "sigmoid"}
_KEEP_VALUES = {"Identity", "Reshape", "Cast", "Squeeze", "ExpandDims", "Transpose", "EnsureShape"}
_APPLY_WEIGHTS = ("MatMul", "BatchMatMul", "Einsum", "BiasAdd", "Conv", "Depthwise", "Shape")


def _walk(model: keras.Model, prefix: str = "") -> Iterator[tuple[str, keras.Layer]]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _walk(layer, f"{prefix}{layer.name}/")
        if not isinstance(layer, keras.layers.InputLayer):
            yield prefix + layer.name, layer


def named_layers(model: keras.Model) -> dict[str, keras.Layer]:
    """Every layer, nested ones too. A name that occurs twice becomes `outer/inner`."""
    with _HOOKING:  # `run` may have some under another name.
        paths = {id(layer): (path, layer) for path, layer in _walk(model)}.values()
        counts = Counter(layer.name for _, layer in paths)
        return {layer.name if counts[layer.name] == 1 else path: layer for path, layer in paths}


@contextmanager
def _replaced(layer: keras.Layer, attribute: str, value: Any) -> Iterator[None]:
    own = vars(layer)  # Setting an attribute would make Keras track it.
    before = {attribute: own[attribute]} if attribute in own else {}
    own[attribute] = value
    try:
        yield
    finally:
        own.update(before) if before else own.pop(attribute)


def _hooked(call: Callable[..., Any], hook: Callable[[Any], Any]) -> Callable[..., Any]:
    """`call`, with its first output in this thread passed through `hook`."""
    waiting = {threading.get_ident()}

    def call_and_hook(*args: Any, **kwargs: Any) -> Any:
        output = call(*args, **kwargs)
        if threading.get_ident() not in waiting:
            return output
        first, *states = keras.tree.flatten(output)
        if not tf.is_tensor(first):
            return output
        waiting.clear()
        return keras.tree.pack_sequence_as(output, [hook(first), *states])

    return call_and_hook


def run(model: keras.Model, x: Any, hooks: dict[str, Callable[[Any], Any]]) -> list[Any]:
    """The model's outputs in inference mode. A hook's result replaces its layer's output.

    Unlike a sub-model, this reaches into nested models and subclassed ones.
    """
    if tf.is_tensor(x) and isinstance(getattr(model, "input", None), list | dict):  # of one input
        x = keras.tree.pack_sequence_as(model.input, [x])
    with _HOOKING, ExitStack() as changes:
        layers = named_layers(model)
        for name, hook in hooks.items():
            layer = layers[name]
            method = "quantized_call" if getattr(layer, "quantization_mode", None) else "call"
            changes.enter_context(_replaced(layer, method, _hooked(getattr(layer, method), hook)))
        for layer in [model, *layers.values()]:
            if not _GRAPH_NAME.fullmatch(layer.name):  # TensorFlow would reject it.
                changes.enter_context(_replaced(layer, "name", "layer"))
        return keras.tree.flatten(model(x, training=False))


class Compiled:
    """A function from float32 batches, of any length, to batches of that length, traced once."""

    def __init__(self, function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
        signature = [tf.TensorSpec((None, *shape), tf.float32) for shape in shapes]
        self.traced = tf.function(function, signature, autograph=False).get_concrete_function()

    def __call__(self, *batches: Any) -> Any:
        if len(batches[0]) != 1:
            return self.traced(*batches)
        # With oneDNN, a batch of one row can take a hundred times as long as a batch of two.
        doubled = self.traced(*(tf.concat([batch, batch], axis=0) for batch in batches))
        return keras.tree.map_structure(lambda result: result[:1], doubled)

    def widest(self) -> int:
        """The most values per input in any tensor, such as a layer's attention scores."""
        shapes = [t.shape for op in self.traced.graph.get_operations() for t in op.outputs]
        batched = [shape for shape in shapes if shape.rank and not shape.is_fully_defined()]
        return max(math.prod(size or 1 for size in shape) for shape in batched)


def before_squashing(output: Any) -> Any:
    """The input of the final softmax or sigmoid, if only reshapes and casts follow that."""
    while not hasattr(output, ATTACHED_LOGITS):
        if output.op.type in _SQUASHING:
            return output.op.inputs[0]
        if output.op.type not in _KEEP_VALUES:
            return None
        output = output.op.inputs[0]
    return getattr(output, ATTACHED_LOGITS)


def squashing(output: Any) -> str | None:
    """The nearest softmax or sigmoid behind a graph's output, with no weights applied since."""
    queue, seen = [output.op], {output.op}
    for op in queue:
        if op.type in _SQUASHING:
            return _SQUASHING[op.type]
        if not op.type.startswith(_APPLY_WEIGHTS):
            fresh = [tensor.op for tensor in op.inputs if tensor.op not in seen]
            queue += fresh
            seen.update(fresh)
    return None


def loss_name(model: keras.Model) -> str | None:
    """The loss that the model was compiled with, or that its file names."""
    losses = keras.tree.flatten(getattr(model, "loss", None))
    if len(losses) != 1 or losses[0] is None:
        return getattr(model, "latentbn_stored_loss", None)
    (loss,) = losses
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
