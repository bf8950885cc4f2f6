"""Choose layers by name or by default, and find the axis that counts each one's channels."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np

from latentbn.errors import InputError, listed, warn
from latentbn.inputs.arrays import Inputs
from latentbn.models.protocol import Layer, Model

N_DEFAULT_LAYERS = 3
NO_ROWS = "has no row per input, since its output does not grow with the batch"
BATCH_FIRST = (
    "A model that takes time first needs a wrapper that takes the batch first, and inputs with a "
    "row for each sequence."
)
_SCALINGS = (
    ("scale=1/255", "for 0 to 1"),
    ("scale=1/127.5 offset=-1", "for -1 to 1"),
    ("scale=1", "for values as they are"),
    ("scale=[1/58.395,1/57.12,1/57.375] offset=[-2.118,-2.036,-1.804]", "for ImageNet's channels"),
)


def with_channel_axes(layers: list[Layer]) -> list[Layer]:
    """Give a layer that shows no channel axis, such as a ReLU, that of its neighbours.

    In turn: the last layer of its shape, the next of its rank, and the last of its rank.
    """

    def telling(others: Iterable[Layer], rank: int) -> list[Layer]:
        unmoved = takewhile(lambda other: other.kind != "reordering", others)
        return [o for o in unmoved if o.channel_axis is not None and len(o.shape) == rank]

    def axis(i: int, layer: Layer) -> int | None:
        before = telling(layers[i::-1], len(layer.shape))
        after = telling(layers[i + 1 :], len(layer.shape))
        sources = [other for other in before if other.shape == layer.shape] or after or before
        return sources[0].channel_axis if sources else -1

    return [
        replace(layer, channel_axis=axis(i, layer)) if layer.channel_axis is None else layer
        for i, layer in enumerate(layers)
    ]


def hidden_layers(layers: list[Layer]) -> list[Layer]:
    """The layers before the last one with weights, without the blocks that hold them."""
    leaves = [layer for layer in layers if layer.kind != "block"]
    head = max((i for i, layer in enumerate(leaves) if layer.has_weights), default=len(leaves))
    return leaves[:head]


def default_layers(layers: list[Layer]) -> list[Layer]:
    """Up to three hidden layers: the ends of the network's stages, spread over its depth.

    A convolutional network gives the output of each of its last stages and its first dense
    layer, which for the paper's networks is the paper's choice. A transformer gives the outputs of
    blocks at a third, two thirds and all of its depth. Saved layers are all taken.
    """
    if layers and layers[0].kind == "saved":
        return layers
    if blocks := [layer for layer in layers if layer.attends and len(layer.shape) <= 2]:
        depths = np.ceil(np.arange(1, N_DEFAULT_LAYERS + 1) * len(blocks) / N_DEFAULT_LAYERS)
        return [blocks[depth - 1] for depth in np.unique(depths.astype(int))]
    hidden = hidden_layers(layers)
    extents = [tuple(layer.shape[axis] for axis in layer.space) for layer in hidden]
    active = [i for i, layer in enumerate(hidden) if layer.kind == "nonlinear"]
    pools = [i for i, layer in enumerate(hidden) if layer.kind == "pooling"]
    flat = [i for i in active if len(hidden[i].shape) == 1]
    # A stage ends with the widest block of its extent, since the next stage may begin at that
    # extent too; or else with its last activation.
    closing = {a.name for a, b in pairwise(layers) if b.kind == "block" and a.shape == b.shape}
    in_turn = sorted(active, key=lambda i: hidden[i].width(None) * (hidden[i].name in closing))
    # Gates of 1 x 1 pixels, as in squeeze-and-excite blocks, are no stage.
    stage_ends = sorted({extents[i]: i for i in in_turn if np.prod(extents[i]) > 1}.values())
    stages = pools if len(pools) >= 2 and len(stage_ends) <= 3 * len(pools) else stage_ends
    candidates = sorted(stages + flat[:1]) if stages else flat
    if len(candidates) < N_DEFAULT_LAYERS:
        candidates = sorted({*candidates, *flat})
    candidates = candidates or active or [i for i, layer in enumerate(hidden) if layer.has_weights]
    if not candidates:
        return []
    if len(candidates) > N_DEFAULT_LAYERS + 1:
        candidates = candidates[1:]  # The stem of a deep network is little more than the pixels.
    picks = np.linspace(0, len(candidates) - 1, min(N_DEFAULT_LAYERS, len(candidates)))
    return [hidden[candidates[round(pick)]] for pick in picks]


def _default_or_why_not(layers: list[Layer], unreadable: dict[Layer, str]) -> list[Layer]:
    """Layers that see no input, such as a table of positions, are no loss."""
    chosen = default_layers(layers)
    lost = [it for it in unreadable if not chosen or (it.has_weights and unreadable[it] != NO_ROWS)]
    names = listed([repr(layer.name) for layer in lost], 3)
    passed = (
        f"The default layers pass over {names}. The first {unreadable[lost[0]]}." if lost else ""
    )
    if chosen and passed:
        warn(passed)
    if chosen:
        return chosen
    readable = listed([repr(layer.name) for layer in layers], 5)
    remedy = f"Name the layers to use, from {readable}, or save" if layers else "Save"
    remedy += " activations with a row per input as lb.Activations."
    if passed:
        raise InputError(f"{passed} That leaves no hidden layer. {remedy} {BATCH_FIRST}")
    raise InputError(f"The model has no hidden layer to analyse. {remedy}")


def select_layers(model: Model, shape: tuple[int, ...], names: Sequence[str] | None) -> list[Layer]:
    """The named layers in network order, or the default ones."""
    layers = model.layers(shape)
    causes = {layer.name: cause for layer, cause in model.unreadable(shape).items()}
    if not layers and not causes:
        raise InputError(
            "None of the model's layers is called, as in one that was "
            "exported or traced. Pass the model that it was made from, or save its activations "
            "as lb.Activations."
        )
    if names is None:
        return _default_or_why_not(layers, model.unreadable(shape))
    wanted = [names] if isinstance(names, str) else list(names)
    if not wanted:
        raise InputError("The list of layers is empty. Name some, or leave it out for the default.")
    known = [layer.name for layer in layers]
    for name in wanted:
        if name in causes:
            raise InputError(
                f"Layer {name!r} {causes[name]}. Name one that holds it or follows it."
            )
        if name not in known:
            nested = [path for path in known if path.endswith((f"/{name}", f".{name}"))][:5]
            nearest = nested or difflib.get_close_matches(str(name), known, n=3, cutoff=0)
            raise InputError(
                model.why_unreadable(name)
                or f"The model has no layer {name!r}. Nearest: {', '.join(nearest)}."
            )
    return [layer for layer in layers if layer.name in wanted]


def raw_pixel_message(model: Model, inputs: Inputs, remedy: str = "") -> str | None:
    """What to tell a user whose inputs look unscaled, unless the model scales or embeds them."""
    layers = model.layers(inputs.shape)
    first = next((layer for layer in layers if layer.kind == "scaling" or layer.has_weights), None)
    if (first and first.kind == "scaling") or not inputs.looks_like_raw_pixels():
        return None
    usual = "; ".join(f"`{how.replace(' ', '` `')}` {use}" for how, use in _SCALINGS)
    return (
        f"The values in {inputs.source} are whole numbers up to {inputs.sample().max():g}, and "
        "are never rescaled by guess. "
    ) + (remedy or f"Read them as the model was trained, as value * scale + offset: {usual}.")
