"""Call a module in evaluation mode, watch its parts and functions, and leave it as it was."""

import inspect
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils.weak import WeakIdKeyDictionary

from latentbn.errors import InputError
from latentbn.inputs.parts import LABEL_NAMES, Slots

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
_RUNNING = threading.RLock()
MAX_UNNAMED = 8  # arguments that `*args` stands for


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


class Call(NamedTuple):
    """A layer: one call of a module, or of a function that follows that module."""

    name: str
    path: str  # of the module
    function: str | None = None


def slots_of(module: nn.Module) -> Slots:
    """The arguments of the module's `forward`."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    given = list(inspect.signature(module.forward).parameters.values())
    kinds = {argument.kind for argument in given}
    named = [it for it in given if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    names = [str(i) if it.kind == it.POSITIONAL_ONLY else it.name for i, it in enumerate(named)]
    required = sum(it.default is it.empty for it in named)
    # A loader fills no argument that has a default value, such as a flag, or that takes labels.
    free = [it.default is None and it.name not in LABEL_NAMES for it in named[required:]]
    by_position = required + [*free, False].index(False)
    if not named and inspect.Parameter.VAR_POSITIONAL in kinds:
        names, by_position = list(map(str, range(MAX_UNNAMED))), MAX_UNNAMED
    others = inspect.Parameter.VAR_KEYWORD in kinds
    return Slots(tuple(names), max(required, 1), max(by_position, 1), others)


def _restore(module: nn.Module, modes: dict[nn.Module, bool]) -> None:
    if modes[module] and not module.training:
        module.train()
    for part, training in modes.items():
        part.training = training


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """Our calls take turns, since a module may keep values on itself while it runs."""
    with _RUNNING, ExitStack() as undo:
        modes = {part: part.training for part in module.modules()}
        if any(modes.values()):
            undo.callback(_restore, module, modes)
            with suppress(NotImplementedError):  # An exported module has its mode built in.
                module.eval()
        for part in modes:
            if isinstance(part, nn.DataParallel):  # Its copies would run in threads of their own.
                undo.callback(setattr, part, "device_ids", part.device_ids)
                part.device_ids = part.device_ids[:1]
        if "torch._dynamo" in sys.modules:  # Compiled code would skip our hooks, or trace them.
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def output_tensors(output: Any) -> list[torch.Tensor]:
    """The tensor called `logits`, or else all of them."""
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    tensors = [leaf for leaf in tree_leaves([named, output]) if torch.is_tensor(leaf)]
    if not tensors:
        raise InputError(f"The module returns a {type(output).__name__} with no tensor or .logits.")
    return tensors[:1] if named is not None else tensors


def run(
    module: nn.Module,
    call: Callable[[], Any],
    paths: Collection[str] | None = (),
    hook: Callable[[Call, torch.Tensor], Any] = lambda *_: None,
    n_watched: int = 0,
) -> tuple[list[torch.Tensor], int]:
    """The outputs of `call`, and the most values per input that a watched function gave.

    `hook` gets the first tensor of each module in `paths`, or of all. What it returns, if anything,
    replaces that tensor. With `n_watched` inputs, it also gets the activations that are functions.
    """
    thread, counts, latest = threading.get_ident(), Counter[str](), list[Call]()

    def numbered(name: str) -> str:
        counts[name] += 1
        return f"{name}:{counts[name]}" if counts[name] > 1 else name

    def on_module(path: str, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        if threading.get_ident() != thread:
            return None
        latest[:] = [Call(numbered(path), path)]
        leaves, structure = tree_flatten(output)
        if not leaves or not torch.is_tensor(leaves[0]):
            return None
        changed = hook(latest[0], leaves[0])
        return None if changed is None else tree_unflatten([changed, *leaves[1:]], structure)

    def on_function(function: str, output: torch.Tensor) -> Any:
        if not latest:
            return None
        return hook(
            Call(numbered(f"{latest[0].name}:{function}"), latest[0].path, function), output
        )

    def entering_leaf(*_: Any) -> None:  # The function inside an nn.ReLU is no layer of its own.
        if threading.get_ident() == thread:
            latest.clear()

    watch = Watch(n_watched, on_function)
    with _evaluating(module), ExitStack() as stack:
        for path in dict(list(module.named_modules())[1:]) if paths is None else paths:
            part = module.get_submodule(path)
            stack.callback(part.register_forward_hook(partial(on_module, path)).remove)
            if paths is None and next(part.children(), None) is None:
                stack.callback(part.register_forward_pre_hook(entering_leaf).remove)
        if n_watched:
            stack.enter_context(watch)
        return output_tensors(call()), watch.widest
