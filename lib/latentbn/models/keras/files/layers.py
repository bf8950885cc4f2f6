"""Make Keras 3 layers compute what a file's layers computed, padding masks included."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from latentbn.models.keras.backend import keras
from latentbn.models.keras.files.formats import Unsupported

Settings = dict[str, Any]
# The first three matter only in training, and Keras 3 knows some of them by other names.
_DROPPED_ENDINGS = ("_initializer", "_regularizer", "_constraint", "input_shape")
# Keras 2 wrote these for layers that had no use for them, and Keras 3 rejects them.
_UNUSED = {"groups", "implementation", "input_length", "ragged", "sparse", "noise_shape", "seed",
           "query_shape", "key_shape", "value_shape", "robust_masking", "softmax_robust_masking",
           "synchronized", "fused"}  # fmt: skip
_GONE_IF_SET = ("time_major", "causal")
_BATCH_NORMS = ("BatchNormalizationV1", "BatchNormalizationV2", "SyncBatchNormalization")
kinds = keras.layers
_REFILLING = (kinds.Multiply, kinds.Maximum, kinds.Minimum)
_DROPPED_MASKS = (kinds.Normalization, kinds.Rescaling, kinds.Identity)
_JOINING = (*_REFILLING, kinds.Add, kinds.Subtract, kinds.Average, kinds.Concatenate)
_LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")


@keras.saving.register_keras_serializable("latentbn")
def keras_2_hard_sigmoid(x: Any) -> Any:
    """The default gate of early recurrent layers. Keras 3 gives the name another slope."""
    return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)


_ACTIVATIONS = {
    "hard_sigmoid": keras.saving.get_registered_name(keras_2_hard_sigmoid),
    "softmax_v2": "softmax",
}


# Keras 2 had no other activation, so any other name in its files is that of a custom one.
_KERAS_2_ACTIVATIONS = {
    "elu", "exponential", "gelu", "leaky_relu", "linear", "log_softmax", "mish", "relu", "relu6",
    "selu", "sigmoid", "silu", "softmax", "softplus", "softsign", "swish", "tanh",
}  # fmt: skip


def valid_name(name: str) -> str:
    """Keras 3 allows no slash in a name, where DenseNet and others had some."""
    return name.replace("/", "_")


def _stand_in(kind: str, settings: Settings) -> tuple[str, Settings]:
    """The Keras 3 layer that does in inference what this kind did, where it has another name."""
    common: Settings = {key: settings[key] for key in ("name", "dtype") if key in settings}
    if kind in ("RandomHeight", "RandomWidth"):
        return "Identity", common
    if kind == "ThresholdedReLU":
        return "ReLU", common | {"threshold": settings["theta"]}
    if kind == "RandomCrop":  # Keras 3 would cut out the centre instead.
        size = {"height": settings["height"], "width": settings["width"]}
        return "Resizing", common | size | {"crop_to_aspect_ratio": True}
    return "BatchNormalization" if kind in _BATCH_NORMS else kind, settings


def _upgraded(kind: str, settings: Settings) -> Settings:
    """Keras 2's settings for a built-in layer, as Keras 3 spells them."""
    for key in _GONE_IF_SET:
        if settings.get(key):
            raise Unsupported(f"a layer of kind {kind} with {key}=True, which Keras 3 lacks")
    unused = _UNUSED - set(inspect.signature(getattr(keras.layers, kind)).parameters)
    settings = {
        key: value
        for key, value in settings.items()
        if key not in (*unused, *_GONE_IF_SET) and not key.endswith(_DROPPED_ENDINGS)
    }
    if isinstance(settings.get("dtype"), dict):
        settings["dtype"] = settings["dtype"]["config"]["name"]
    if kind == "LeakyReLU" and "alpha" in settings:
        settings["negative_slope"] = settings.pop("alpha")
    if kind in ("GRU", "GRUCell"):
        settings.setdefault("reset_after", False)
    return settings


def _is_built_in(kind: str, module: str | None) -> bool:
    found = getattr(keras.layers, kind, None)
    from_keras = (module or "").split(".")[0] in ("keras", "tf_keras")
    return from_keras and isinstance(found, type) and issubclass(found, keras.Layer)


def _activation(value: Any, keras_2: bool) -> Any:
    """An activation as Keras 3 deserialises it: a name, a registered function or a layer."""
    if isinstance(value, dict) and value["class_name"] != "function":
        return resolve(value, keras_2)
    name, module = (
        (value["config"], value["module"]) if isinstance(value, dict) else (value, "keras")
    )
    name = _ACTIVATIONS.get(name, name) if keras_2 else name
    if keras.saving.get_registered_object(name):
        return {"class_name": "function", "config": name}
    built_in = (module or "").split(".")[0] in ("tensorflow", "keras", "tf_keras")
    if not built_in or (keras_2 and name not in _KERAS_2_ACTIVATIONS):
        raise Unsupported(f"the custom activation {name}")
    return name


def resolve(entry: dict[str, Any], keras_2: bool) -> dict[str, Any]:
    """A layer's entry in the form that Keras 3 deserialises."""
    kind, settings = entry["class_name"], dict(entry["config"])
    settings.pop("batch_input_shape", None)
    if "name" in settings:
        settings["name"] = valid_name(settings["name"])
    registered = entry.get("registered_name") or kind
    if keras.saving.get_registered_object(registered):  # The caller has supplied its code.
        return {"class_name": kind, "registered_name": registered, "config": settings}
    if keras_2:
        kind, settings = _stand_in(kind, settings)
    if not _is_built_in(kind, entry.get("module", "keras")):
        raise Unsupported(f"a layer of kind {entry['class_name']}, which is not part of Keras 3")
    if kind in _LOOKUPS and not isinstance(settings.get("vocabulary"), list | dict):
        raise Unsupported(f"a layer of kind {kind} whose vocabulary is not in its description")
    if keras_2:
        settings = _upgraded(kind, settings)
    for key in "activation", "recurrent_activation":
        if settings.get(key):
            settings[key] = _activation(settings[key], keras_2)
    if kind.startswith("SpatialDropout"):  # Keras 3 writes settings here that it may not read.
        settings = {k: v for k, v in settings.items() if k not in ("trainable", "noise_shape")}
    axis = settings.get("axis")
    if isinstance(axis, list) and len(axis) == 1:
        settings["axis"] = axis[0]
    return {"module": "keras.layers", "class_name": kind, "config": settings}


def hand_on(layer: keras.Layer) -> None:
    """Let recurrent layers hand a mask to the next layer, as they did before Keras 3.16."""
    for part in layer._flatten_layers():
        if isinstance(part, kinds.RNN | kinds.Bidirectional | kinds.TimeDistributed):
            part.supports_masking = True


def _masked_calls(model: keras.Model) -> list[tuple[keras.Layer, bool]]:
    """The layers that get a mask in a trial run, each with whether all its inputs have the same."""
    calls = []

    def watch(layer: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            given = keras.tree.flatten([args, kwargs.get("query"), kwargs.get("value")])
            masks = [getattr(x, "_keras_mask", None) for x in given if x is not None]
            if found := [np.asarray(mask) for mask in masks if mask is not None]:
                in_time = isinstance(layer, kinds.Concatenate) and layer.axis == 1 < found[0].ndim
                same = in_time or all(np.array_equal(found[0], mask) for mask in found)
                calls.append((layer, same and len(found) == len(masks)))
            return call(*args, **kwargs)

        return watched

    layers = [layer for layer in model._flatten_layers() if not isinstance(layer, keras.Model)]
    rng, ones = np.random.default_rng(0), []
    for x in model.inputs:  # From all zeros to all ones, so that two masks come to differ.
        shape = [size or 32 for size in x.shape]
        ones.append((np.linspace(0, 1, shape[0]) ** 4 > rng.random(shape).T).T.astype(x.dtype))
    for layer in layers:
        vars(layer)["call"] = watch(layer, layer.call)
    try:
        with warnings.catch_warnings(action="ignore"):
            model(ones[0] if len(ones) == 1 else ones, training=False)
    finally:
        for layer in layers:
            del vars(layer)["call"]
    return calls


def require_same_masking(model: keras.Model) -> None:
    """Where branches meet, Keras 2 kept any one's mask and left padded steps as they were.

    Keras 3 keeps a mask only if all branches have one, and some of its joins refill the padded
    steps, which a layer that ignores masks then sees. It joins two different masks by "or", not by
    "and". Its attention unmasks its input, and some layers keep a mask that they dropped.
    """
    layers = model._flatten_layers()
    if not any(isinstance(x, kinds.Masking) or getattr(x, "mask_zero", False) for x in layers):
        return
    if not getattr(model, "inputs", None):  # a bare stack of layers, so no branches
        return
    refilled = False
    for layer, on_all in _masked_calls(model):
        joins = isinstance(layer, _JOINING)
        differs = isinstance(layer, (kinds.MultiHeadAttention, *_DROPPED_MASKS))
        if differs or (joins and not on_all) or (refilled and not layer.supports_masking):
            raise Unsupported(
                f"a padding mask at the layer {layer.name!r}, where Keras 3 would compute other "
                "values than Keras 2"
            )
        refilled = refilled or isinstance(layer, _REFILLING)
