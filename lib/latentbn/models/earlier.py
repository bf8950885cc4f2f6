"""Know a model as earlier releases did, so that their files and pickles keep their numbers.

Every detail here is fixed by what those files hold.
"""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from latentbn.errors import InputError, warn
from latentbn.models.layers import select_layers
from latentbn.models.protocol import Fingerprint, Layer
from latentbn.models.trial import MADE_UP_ROWS, batch_axis, made_up_inputs, relative

_FORMAT_1_SETTINGS = (
    "activation", "strides", "padding", "pool_size", "dilation_rate", "scale", "offset",
)  # fmt: skip


def _made_up_response(model: Any, shape: tuple[int, ...]) -> tuple[float, ...]:
    batches = made_up_inputs(shape), made_up_inputs(shape, MADE_UP_ROWS + 1)
    with model.own_precision():
        first, larger = model.with_examples(None).passes(shape, batches)

    def counts(name: str) -> bool:
        if "torch" not in model.packages:
            return 0 in first.layers[name].sketches
        part = model.module.get_submodule(name.partition(":")[0])
        plain = list(part.parameters()) and not hasattr(part, "parametrizations")
        return bool(plain) and batch_axis(name, first, larger) is not None

    sizes = [it.size for name, it in first.layers.items() if it.layer.has_weights and counts(name)]
    return relative(first.outputs[0], sizes, 16)


def fingerprint_of_0_2(model: Any, stored: Fingerprint, shape: tuple[int, ...]) -> Fingerprint:
    """What to compare with a fingerprint that has no rows. Its response is to made-up ones."""
    own = model.digests()
    if own.weights != stored.weights and "torch" in model.packages:
        own = model.digests(settled=False)  # A `max_norm` embedding was taken as it stood.
    if not stored.response or ("torch" in model.packages and model.embeds_on_gpu()):
        return own
    with suppress(Exception):  # Many a model rejects made-up inputs.
        own = replace(own, response=_made_up_response(model, shape))
    return own


def _format_1_digest(layers: list[Any]) -> str:
    """A SHA-256 of the Keras layers' kinds, some settings and weights."""
    total = hashlib.sha256()
    for layer in layers:
        settings = [getattr(layer, key, None) for key in _FORMAT_1_SETTINGS]
        spelled: list[Any] = [
            getattr(value, "__name__", type(value).__name__) if callable(value) else value
            for value in settings
        ]
        total.update(f"{type(layer).__name__}{[np.ravel(v).tolist() for v in spelled]}".encode())
        for weight in layer.get_weights():
            total.update(f"{weight.shape}".encode() + np.ascontiguousarray(weight).tobytes())
    return total.hexdigest()


def format_1_layers(fitted: Any, model: Any, digest: str | None, path: Any) -> list[Layer]:
    """The layers of a fitted object as format 1 pooled them: channels first only if they say so."""
    leaves = model.leaves() if "keras" in getattr(model, "packages", ()) else None
    if leaves is None or digest not in (None, _format_1_digest(list(leaves.values()))):
        raise InputError(
            f"{path} was fitted on another model. Load it with that model, or fit again."
        )
    layers = select_layers(model, fitted.input_shape_, fitted.layers_)
    layouts = [getattr(leaves.get(layer.name), "data_format", None) for layer in layers]
    stored = [
        replace(layer, channel_axis=0 if layout == "channels_first" else -1)
        for layer, layout in zip(layers, layouts, strict=True)
    ]
    if getattr(fitted, "pooling", "mean") and [a.space for a in stored] != [
        b.space for b in layers
    ]:
        warn(f"{path} averages a channels-first layer over the wrong axes. Fit it again.")
    return stored
