"""Digests of a Keras model that ignore names and survive saving it again."""

import re
from numbers import Real
from typing import Any

import numpy as np

from latentbn.models.keras.backend import keras
from latentbn.models.protocol import Fingerprint, array_digest, digest, unordered_digest

# Names, bookkeeping, what only training uses, and a Lambda's bytecode.
_IGNORED = re.compile(
    r"name|module|registered_name|build_config|shared_object_id|dtype|trainable|seed|function"
    r"|(batch_)?(input_)?shape|output_shape|.*(initializer|regularizer|constraint)"
)


def _plain(value: Any, tensors: dict[int, str]) -> Any:
    """Settings and arguments as JSON values, spelt one way."""
    if isinstance(value, keras.KerasTensor):
        return tensors.get(id(value))
    if isinstance(value, dict):
        kept = {str(k): v for k, v in value.items() if not _IGNORED.fullmatch(str(k))}
        return {k: _plain(v, tensors) for k, v in kept.items() if v is not None}
    if isinstance(value, slice):
        value = [value.start, value.stop, value.step]
    elif hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        items = [_plain(item, tensors) for item in value]
        return items[0] if len(items) == 1 else items
    if isinstance(value, Real):
        return float(np.float32(float(value)))
    return value if isinstance(value, str | None) else type(value).__name__


def _graph(model: keras.Model) -> list[str]:
    """A digest per output, of everything that leads to it."""
    tensors = {id(tensor): "input" for tensor in model.inputs}
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in model._nodes_by_depth[depth]:
            if node.operation and not node.is_input:
                options = dict(node.arguments.kwargs, training=None)
                options["stochastic"] = node.arguments.kwargs.get("training") or None
                step = _structure(node.operation), _plain([node.arguments.args, options], tensors)
                tensors |= {id(t): digest(step, i) for i, t in enumerate(node.outputs)}
    return [tensors[id(tensor)] for tensor in model.outputs]


def _structure(operation: Any) -> str:
    if isinstance(operation, keras.Sequential):
        return digest([_structure(layer) for layer in operation.layers])
    if isinstance(operation, keras.Model) and hasattr(operation, "_nodes_by_depth"):
        return digest(_graph(operation))
    try:
        settings = _plain(operation.get_config(), {})
    except (NotImplementedError, TypeError, ValueError):  # A custom layer need not have any.
        settings = None
    inner = [_structure(layer) for layer in getattr(operation, "layers", [])]
    weights = [array_digest(weight.numpy()) for weight in getattr(operation, "weights", [])]
    precision = str(getattr(operation, "compute_dtype", ""))
    return digest(type(operation).__name__, settings, precision, inner, weights)


def digests(model: keras.Model) -> Fingerprint:
    """The digests of the weights, and of the settings, constants and wiring."""
    weights = unordered_digest(array_digest(weight.numpy()) for weight in model.weights)
    # Whether a recurrent layer hands a padding mask on depends on the Keras that wrote its file.
    layers = model._flatten_layers()
    padded = any(
        isinstance(x, keras.layers.Masking) or getattr(x, "mask_zero", False) for x in layers
    )
    masks = [x.supports_masking for x in layers if getattr(x, "return_sequences", False)]
    structure = digest(_structure(model), sorted(masks) if padded else [])
    return Fingerprint("a Keras model", keras.__version__, weights, structure)
