"""Treat a padding mask as the Keras that wrote the file did, or refuse the file."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from latentbn.models.keras.backend import keras
from latentbn.models.keras.files.formats import Unsupported

kinds = keras.layers
_REFILLING = (kinds.Multiply, kinds.Maximum, kinds.Minimum)
_JOINING = (*_REFILLING, kinds.Add, kinds.Subtract, kinds.Average, kinds.Concatenate)


def hand_on(layer: keras.Layer) -> None:
    """Let recurrent layers hand a mask to the next layer, as they did before Keras 3.16."""
    for part in layer._flatten_layers():
        if isinstance(part, kinds.RNN | kinds.Bidirectional | kinds.TimeDistributed):
            part.supports_masking = True


def _masked_calls(model: keras.Model) -> list[tuple[keras.Layer, bool]]:
    """The layers that get a mask in a trial run, each with whether all its inputs have one."""
    calls = []

    def watch(layer: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            given = keras.tree.flatten([args, kwargs.get("query"), kwargs.get("value")])
            masked = [getattr(x, "_keras_mask", None) is not None for x in given if x is not None]
            if any(masked):
                calls.append((layer, all(masked)))
            return call(*args, **kwargs)

        return watched

    layers = [layer for layer in model._flatten_layers() if not isinstance(layer, keras.Model)]
    ones = [np.ones([size or 32 for size in x.shape], x.dtype) for x in model.inputs]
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
    steps, which a layer that ignores masks then sees. Its attention unmasks its input.
    """
    layers = model._flatten_layers()
    if not any(isinstance(x, kinds.Masking) or getattr(x, "mask_zero", False) for x in layers):
        return
    if not getattr(model, "inputs", None):  # a bare stack of layers, so no branches
        return
    refilled = False
    for layer, on_all in _masked_calls(model):
        joins = isinstance(layer, _JOINING)
        attends = isinstance(layer, kinds.MultiHeadAttention)
        if attends or (joins and not on_all) or (refilled and not layer.supports_masking):
            raise Unsupported(
                f"a padding mask at the layer {layer.name!r}, where Keras 3 would compute other "
                "values than Keras 2"
            )
        refilled = refilled or isinstance(layer, _REFILLING)
