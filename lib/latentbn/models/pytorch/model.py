"""A PyTorch module, on its own device, with its training mode restored after every batch."""

import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs, Shape, as_inputs
from latentbn.models import protocol, runnable
from latentbn.models.heads import Ending, Head
from latentbn.models.protocol import Fingerprint, Kind, Layer, Reader
from latentbn.models.pytorch.watching import Watch, squashed
from latentbn.models.runnable import TRIAL_ROWS, first_line, trial_inputs

_RUNNING = threading.RLock()
# By the names of a module's classes, since other packages bring their own.
_KINDS: dict[Kind, str] = {
    "nonlinear": r"(?i:elu|silu|swish|mish|tanh|sigmoid|softplus|activation)|RNNBase",
    "pooling": r"(?<!Adaptive)(Max|Avg|LP)Pool\dd",
    "scaling": r"Embedding|Normalize",
}
_CHANNELS_FIRST = r"Conv(Transpose)?\dd|Pool\dd|(Batch|Instance)Norm|GroupNorm|Norm\dd"
_CHANNELS_LAST = r"Linear|LayerNorm|Embedding|RNNBase|MultiheadAttention"


def _describe(name: str, module: nn.Module, shape: tuple[int, ...], is_block: bool) -> Layer:
    classes = " ".join(kind.__name__ for kind in type(module).__mro__)
    if is_block:
        return Layer(name, shape, kind="block")
    kinds: list[Kind] = [kind for kind, pattern in _KINDS.items() if re.search(pattern, classes)]
    says_first = getattr(module, "data_format", None) == "channels_first"
    first = says_first or re.search(_CHANNELS_FIRST, classes)
    axis = 0 if first else -1 if re.search(_CHANNELS_LAST, classes) else None
    has_weights = any(True for _ in module.parameters())
    return Layer(name, shape, axis, kinds[0] if kinds else "other", has_weights)


def _scores(output: Any) -> torch.Tensor:
    """The tensor called `logits`, or else the first."""
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    tensors = [leaf for leaf in tree_leaves([named, output]) if torch.is_tensor(leaf)]
    if not tensors:
        raise InputError(f"The module returns a {type(output).__name__} with no tensor or .logits.")
    return tensors[0]


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32).numpy()


class TorchModel(runnable.RunnableModel):
    """Layers have the names of `named_modules()`. A reused module's second call is `name:2`."""

    xp = torch

    def __init__(self, given: nn.Module, head: str | None) -> None:
        super().__init__(given, head)
        self.module = getattr(given, "_orig_mod", given)  # Hooks would make torch.compile retrace.
        if any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules()):
            raise InputError(
                "A TorchScript module takes no hooks. Pass the module it was made from, or save "
                "its activations as lb.Activations."
            )
        self._takes_tokens, self._widest = False, 1
        self._batch_axes: dict[str, int] = {}
        self._squashed: tuple[str | None, bool] = None, False

    def inputs(
        self, x: Any, shape: Shape | None = None, columns: Sequence[str] | None = None
    ) -> Inputs:
        return as_inputs(x, shape, columns)

    def _tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        return chain(self.module.named_parameters(), self.module.named_buffers())

    def _first_float(self) -> torch.Tensor:
        return next((t for _, t in self._tensors() if t.is_floating_point()), torch.zeros(()))

    def _constant(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self._first_float().device)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = {part: part.training for part in self.module.modules()}
        if any(modes.values()):
            self.module.eval()
        try:
            yield
        finally:
            if modes[self.module]:
                self.module.train()
            for part, training in modes.items():
                part.training = training

    def _run(
        self, x: torch.Tensor, hook: Callable[[str, nn.Module, torch.Tensor], Any]
    ) -> tuple[torch.Tensor, Watch]:
        """The output. What `hook` returns for a module's first tensor, if anything, replaces it."""
        thread, calls = threading.get_ident(), Counter[str]()

        def on_output(name: str, module: nn.Module, _: Any, output: Any) -> Any:
            if threading.get_ident() != thread:
                return None
            calls[name] += 1
            leaves, structure = tree_flatten(output)
            if not leaves or not torch.is_tensor(leaves[0]):
                return None
            changed = hook(name + f":{calls[name]}" * (calls[name] > 1), module, leaves[0])
            return None if changed is None else tree_unflatten([changed, *leaves[1:]], structure)

        # A copy, since the first layer may work in place.
        x = x.to(torch.long if self._takes_tokens else self._first_float().dtype, copy=True)
        with _RUNNING, self._evaluating(), ExitStack() as hooks:
            for name, module in list(self.module.named_modules())[1:]:
                hooks.callback(module.register_forward_hook(partial(on_output, name)).remove)
            with Watch(len(x)) as watch:
                return _scores(self.module(x)), watch

    def forward(self, x: Any, hooks: Mapping[str, runnable.Hook], head: Head | None) -> Any:
        def apply(name: str, _: nn.Module, output: torch.Tensor) -> Any:
            if name not in hooks:
                return None
            axis = self._batch_axes[name]
            # A copy, since the next layer may work in place.
            change = hooks[name](output.movedim(axis, 0).to(torch.float32, copy=True))
            return None if change is None else output + change.movedim(0, axis).to(output.dtype)

        output = self._run(x, apply)[0]
        mark = squashed(output)
        scores: Any = mark.before if head and head.before_squashing and mark else output
        return scores.float().reshape(len(x), -1) if head else None

    def _trial_outputs(self, shape: tuple[int, ...], n_rows: int) -> tuple[dict[str, Any], Any]:
        seen: dict[str, Any] = {}

        def note(name: str, module: nn.Module, output: torch.Tensor) -> None:
            seen[name] = module, tuple(output.shape), float(output.float().square().mean().sqrt())

        with torch.no_grad():
            output, watch = self._run(self._constant(trial_inputs(shape, n_rows)), note)
        self._widest = watch.widest if n_rows == TRIAL_ROWS else self._widest
        return seen, output

    def _run_trial(self, shape: tuple[int, ...]) -> runnable.Trial:
        errors: list[Exception] = []
        for _ in ("as measurements", "as tokens"):
            try:
                seen, output = self._trial_outputs(shape, TRIAL_ROWS)
                break
            except InputError:
                raise
            except Exception as error:  # A module's own code can raise anything.
                errors.append(error)
                self._takes_tokens = not self._takes_tokens
        else:
            raise InputError(
                f"The module does not take one tensor of inputs of shape {shape}: "
                f"{first_line(errors[0])}. Give x as the module takes it, with channels first "
                "for images, or wrap a module that takes more."
            ) from errors[0]
        # The axis that grows with the batch counts the inputs; in sequences it need not be first.
        larger, layers, sizes = self._trial_outputs(shape, TRIAL_ROWS + 1)[0], [], []
        ran = {module for module, *_ in seen.values()}
        for name, (module, own, size) in seen.items():
            pairs = zip(own, larger[name][1] if name in larger else (), strict=False)
            axes = [i for i, pair in enumerate(pairs) if pair == (TRIAL_ROWS, TRIAL_ROWS + 1)]
            if len(axes) == 1:
                self._batch_axes[name] = axis = axes[0]
                is_block = any(part in ran for part in list(module.modules())[1:])
                layers.append(_describe(name, module, own[:axis] + own[axis + 1 :], is_block))
                sizes += [size] * layers[-1].has_weights
        mark = squashed(output)
        self._squashed = (mark.kind, mark.before is not None) if mark else (None, False)
        half = any(t.dtype in (torch.float16, torch.bfloat16) for _, t in self._tensors())
        return runnable.Trial(layers, sizes, [_numpy(output)], half)

    def why_unreadable(self, name: str) -> str | None:
        if name not in dict(self.module.named_modules(remove_duplicate=False)):
            return None
        return (
            f"The module {name!r} is never called under that name, or its output has no row per "
            "input. Name one that holds it or follows it."
        )

    def ending(self, shape: tuple[int, ...]) -> Ending:
        trial = self.trial(shape)
        if trial.outputs[0].shape[:1] != (TRIAL_ROWS,):
            raise InputError("This needs a classifier, but the output has no row per input.")
        tolerance = 0.02 if trial.half_precision else 1e-4
        return Ending(trial.outputs[0], *self._squashed, tolerance=tolerance)

    def _compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        self.trial(shapes[0])

        def call(*batches: np.ndarray) -> list[np.ndarray]:
            if self._takes_tokens and (batches[0] % 1).any():
                raise ValueError("the module takes whole numbers, such as tokens")
            # Many modules squeeze their output, and so lose the axis of a batch of one.
            size = len(batches[0])
            tensors = [self._constant(np.repeat(b, 2, axis=0) if size == 1 else b) for b in batches]
            with torch.no_grad():
                return [_numpy(result)[:size] for result in function(*tensors)]

        return Reader(call, self._widest)

    def _gradient(self, function: Callable[[Any], Any], x: Any) -> Any:
        with torch.enable_grad():
            value = function(x.requires_grad_())
            if not value.requires_grad:
                return None
            return torch.autograd.grad(value, x, allow_unused=True)[0]

    def _digests(self) -> Fingerprint:
        weights = [
            protocol.array_digest(
                tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            )
            for name, tensor in self._tensors()
            if not name.endswith("num_batches_tracked")
        ]
        # The names of classes and attributes are the user's; PyTorch's own modules show settings.
        settings = [
            (type(part).__name__, re.sub(r"(, )?inplace=\w+", "", part.extra_repr()))
            for part in self.module.modules()
            if type(part).__module__.startswith("torch.") and not any(part.children())
        ]
        version = torch.__version__.split("+")[0]
        return Fingerprint(
            "a PyTorch module",
            version,
            protocol.unordered_digest(weights),
            protocol.digest(settings, weights),
        )

    def stamp(self) -> bytes:
        return np.array([float(tensor.detach().sum()) for _, tensor in self._tensors()]).tobytes()

    def rounds_coarsely(self) -> bool:
        return self._first_float().is_cuda and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
