"""Arithmetic between layers, as `x + y` and `preprocess_input` leave it in a model file.

A file can only pick from the functions listed here, or from Keras 3's own operations.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from latentbn.models.keras.backend import keras
from latentbn.models.keras.files.formats import Unsupported
from latentbn.models.keras.files.layers import valid_name

Function = Callable[..., Any]
KERAS_2_KINDS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
ops = keras.ops


def _operands(*values: Any) -> list[Any]:
    """TensorFlow gives a list of numbers the type of the tensor that it meets."""
    dtype = next(value.dtype for value in values if isinstance(value, keras.KerasTensor))
    return [np.array(value, dtype) if isinstance(value, list) else value for value in values]


def _binary(function: Function) -> Function:
    return lambda x, y: function(*_operands(x, y))


def _reduction(function: Function) -> Function:
    return lambda x, axis=None, keepdims=False: function(x, axis=axis, keepdims=bool(keepdims))


def _bias_add(x: Any, bias: Any, data_format: str | None = None) -> Any:
    if (data_format or "").startswith("NC"):
        bias = np.reshape(bias, (-1, *[1] * (x.ndim - 2))).tolist()
    return ops.add(*_operands(x, bias))


def _matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    a, b = _operands(a, b)
    return ops.matmul(
        ops.swapaxes(a, -1, -2) if transpose_a else a, ops.swapaxes(b, -1, -2) if transpose_b else b
    )


def _reshape(x: Any, shape: list[int]) -> Any:
    if shape[0] != -1 or np.prod(shape[1:]) != np.prod(x.shape[1:]):
        raise Unsupported("a tf.reshape that does not keep the batch axis")
    return keras.layers.Reshape(tuple(shape[1:]))(x)


def _index(x: Any, slice_spec: Any) -> Any:
    parts = slice_spec if isinstance(slice_spec, list) else [slice_spec]
    key = [slice(p["start"], p["stop"], p["step"]) if isinstance(p, dict) else p for p in parts]
    return x[tuple(key)]


_BINARY = {
    "add": ops.add, "subtract": ops.subtract, "multiply": ops.multiply, "truediv": ops.divide,
    "divide": ops.divide, "pow": ops.power, "maximum": ops.maximum, "minimum": ops.minimum,
}  # fmt: skip
_UNARY = ("abs", "negative", "square", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "erf")
_FUNCTIONS: dict[str, Function] = {
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{name: getattr(ops, name) for name in _UNARY},
    **{f"reduce_{name}": _reduction(getattr(ops, name)) for name in ("mean", "sum", "max", "min")},
    "bias_add": _bias_add,
    "cast": lambda x, dtype: ops.cast(x, dtype),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: ops.clip(
        x, clip_value_min, clip_value_max
    ),
    "concat": lambda values, axis: ops.concatenate(values, axis),
    "convert_to_tensor": lambda x, dtype=None: x if dtype is None else ops.cast(x, dtype),
    "expand_dims": lambda x, axis: ops.expand_dims(x, axis),
    "getitem": _index,
    "identity": lambda x: ops.multiply(
        x, 1
    ),  # It drops a mask, as all of TensorFlow's functions do.
    "matmul": _matmul,
    "reshape": _reshape,
    "split": lambda x, num_or_size_splits, axis=0: ops.split(x, int(num_or_size_splits), axis),
    "squeeze": lambda x, axis: ops.squeeze(x, axis),
    "stack": lambda values, axis=0: ops.stack(values, axis),
    "transpose": lambda x, perm: ops.transpose(x, perm),
}
# These become layers, so that they can be named, and be recognised as a model's head.
_ACTIVATIONS = ("relu", "relu6", "elu", "selu", "gelu", "silu", "swish", "sigmoid", "tanh",
                "softplus", "softsign", "softmax", "log_softmax", "leaky_relu")  # fmt: skip
_GRAPH_OPERATIONS = {"Add": "add", "AddV2": "add", "Sub": "subtract", "Mul": "multiply",
                     "RealDiv": "divide"}  # fmt: skip


def _activate(function: str, x: Any, name: str, **options: Any) -> Any:
    if function == "softmax" and options:
        return keras.layers.Softmax(name=name, dtype=x.dtype, **options)(x)
    if function == "leaky_relu" and options:
        return keras.layers.LeakyReLU(options["alpha"], name=name, dtype=x.dtype)(x)
    if function == "gelu" and options:
        return ops.gelu(x, **options)
    return keras.layers.Activation(function, name=name, dtype=x.dtype, **options)(x)


def _graph_operation(settings: dict[str, Any]) -> Function:
    """Up to TensorFlow 2.3, a file held the graph's node, and its constants by position."""
    kind = settings["node_def"]["op"]
    if kind not in _GRAPH_OPERATIONS:
        raise Unsupported(f"the TensorFlow operation {kind}")

    def call(tensors: Any) -> Any:
        operands = keras.tree.flatten(tensors)
        for position, constant in sorted((settings.get("constants") or {}).items()):
            operands.insert(int(position), constant)
        return _FUNCTIONS[_GRAPH_OPERATIONS[kind]](*operands)

    return call


def keras_2_operation(entry: dict[str, Any]) -> Function:
    """The function on Keras 3 tensors that one of Keras 2's operation layers stands for."""
    settings = entry["config"]
    if entry["class_name"] == "TensorFlowOpLayer":
        return _graph_operation(settings)
    *module, function = settings["function"].removeprefix("compat.v1.").split(".")
    known = module in ([], ["math"], ["nn"], ["linalg"], ["__operators__"])
    if not known or function not in (*_FUNCTIONS, *_ACTIVATIONS):
        raise Unsupported(f"the TensorFlow operation tf.{settings['function']}")

    def call(x: Any, **given: Any) -> Any:
        given.pop("name", None)
        options = {k: v for k, v in given.items() if v is not None and v is not False}
        try:
            if function not in _ACTIVATIONS:
                return _FUNCTIONS[function](x, **options)
            # TensorFlow's functions drop a mask, where Keras' activation layers pass it on.
            masked = getattr(x, "_keras_mask", None) is not None
            x = ops.multiply(x, 1) if masked else x
            return _activate(function, x, valid_name(settings["name"]), **options)
        except (TypeError, ValueError) as error:
            raise Unsupported(
                f"a call of tf.{settings['function']} with arguments that Keras 3 cannot follow"
            ) from error

    return call


def keras_3_operation(entry: dict[str, Any]) -> dict[str, Any] | None:
    """An operation's entry with its module, which `.h5` leaves out; None for a layer's entry."""
    if "trainable" in entry["config"]:  # `Add` is the name of both a layer and an operation.
        return None
    for part in ("numpy", "nn", "core", "math", "image", "linalg"):
        module = import_module(f"keras.src.ops.{part}")
        found = getattr(module, entry["class_name"], None)
        if isinstance(found, type) and issubclass(found, keras.Operation):
            where = {"module": module.__name__, "class_name": found.__name__}
            return where | {"config": entry["config"]}
    return None
