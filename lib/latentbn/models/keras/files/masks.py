"""Treat a padding mask as the Keras that wrote the file did, or refuse the file."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from latentbn.models.keras.backend import keras
from latentbn.models.keras.files.formats import Unsupported

kinds = keras.layers
_REFILLING = (kinds.Multiply, kinds.Maximum, kinds.Minimum)
_DROPPED_MASKS = (kinds.Normalization, kinds.Rescaling, kinds.Identity)
_JOINING = (*_REFILLING, kinds.Add, kinds.Subtract, kinds.Average, kinds.Concatenate)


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
