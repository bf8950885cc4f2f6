"""Watch the functions that a module calls: for its final softmax or sigmoid, and for its memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_MARK = "_latentbn_squashed"
_SQUASHING = {"softmax": "softmax", "sigmoid": "sigmoid", "sigmoid_": "sigmoid", "expit": "sigmoid"}
_KEEP_VALUES = {
    "view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous",
    "clone", "detach", "to", "float", "double", "half", "bfloat16", "cpu",
}  # fmt: skip
_APPLY_WEIGHTS = ("linear", "conv", "matmul", "mm", "bmm", "addmm", "einsum", "lstm", "gru")
_ASSUMED_HEADS = 16


class Squashed(NamedTuple):
    """A tensor came from a softmax or sigmoid, whose input is `before` if its values are intact."""

    kind: str
    before: torch.Tensor | None


def squashed(tensor: torch.Tensor) -> Squashed | None:
    """The softmax or sigmoid behind a watched tensor, with no weights applied since."""
    return getattr(tensor, _MARK, None)


class Watch(TorchFunctionMode):
    """Marks tensors for `squashed`, and notes the most values per input in any of them."""

    def __init__(self, n_inputs: int) -> None:
        super().__init__()
        self.n_inputs, self.widest = n_inputs, 1

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        tensors = [leaf for leaf in tree_leaves([args, kwargs]) if torch.is_tensor(leaf)]
        if "attention" in name:  # Its scores stay inside the function.
            self.widest = max(self.widest, _ASSUMED_HEADS * max(tensors[0].shape[:-1]) ** 2)
        if not torch.is_tensor(result) or not tensors:
            return result
        self.widest = max(self.widest, result.numel() // self.n_inputs)
        mark = next(filter(None, map(squashed, tensors)), None)
        if name in _SQUASHING:
            mark = Squashed(_SQUASHING[name], None if result is tensors[0] else tensors[0])
        elif name.strip("_").startswith(_APPLY_WEIGHTS):
            mark = None
        elif mark and name not in _KEEP_VALUES and not ("dropout" in name and result is tensors[0]):
            mark = Squashed(mark.kind, None)
        if mark or squashed(result):
            setattr(result, _MARK, mark)
        return result
