"""Watch the functions that a module calls: activations, a final softmax or sigmoid, memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

_MARKS = WeakIdKeyDictionary()  # beside the tensors, which belong to the user
_SQUASHING = {"softmax": "softmax", "sigmoid": "sigmoid", "expit": "sigmoid"}
_KEEP_VALUES = {
    "view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous",
    "clone", "detach", "to", "float", "double", "half", "bfloat16", "cpu",
}  # fmt: skip
_APPLY_WEIGHTS = ("linear", "conv", "matmul", "mm", "bmm", "addmm", "einsum", "lstm", "gru")
ACTIVATIONS = {
    "relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish",
    "hardswish", "hardtanh", "tanh", "sigmoid", "softplus",
}  # fmt: skip
POOLINGS = {f"{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)}
_ASSUMED_HEADS = 16


class Squashed(NamedTuple):
    """A tensor came from a softmax or sigmoid, whose input is `before` if its values are intact."""

    kind: str
    before: torch.Tensor | None


def squashed(tensor: torch.Tensor) -> Squashed | None:
    """The softmax or sigmoid behind a watched tensor, with no weights applied since."""
    return _MARKS.get(tensor)


class Watch(TorchFunctionMode):
    """Marks tensors for `squashed`, and notes the most values per input in any of them.

    `on_layer` gets the name and result of each activation or pooling, and may replace the result.
    """

    def __init__(
        self, n_inputs: int, on_layer: Callable[[str, torch.Tensor], Any] | None = None
    ) -> None:
        super().__init__()
        self.n_inputs, self.widest, self.on_layer = n_inputs, 1, on_layer

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "").removeprefix("special_").strip("_")
        if "attention" in name:  # Its scores stay inside the function.
            query = tree_leaves([args, kwargs])[0]
            self.widest = max(self.widest, _ASSUMED_HEADS * max(query.shape[:-1]) ** 2)
        if not torch.is_tensor(result):
            return result
        tensors = [leaf for leaf in tree_leaves([args, kwargs]) if torch.is_tensor(leaf)]
        in_place = bool(tensors) and result is tensors[0]
        is_layer = self.on_layer and (name in ACTIVATIONS or name in POOLINGS)
        if is_layer and (changed := self.on_layer(name, result)) is not None:  # type: ignore[misc]
            result = result.copy_(changed) if in_place else changed
        self.widest = max(self.widest, result.numel() // self.n_inputs)
        mark = next(filter(None, map(squashed, tensors)), None)
        if name in _SQUASHING:
            mark = Squashed(_SQUASHING[name], None if in_place else tensors[0])
        elif name.startswith(_APPLY_WEIGHTS):
            mark = None
        elif mark and name not in _KEEP_VALUES and not ("dropout" in name and in_place):
            mark = Squashed(mark.kind, None)
        if mark or squashed(result):
            _MARKS[result] = mark
        return result
