"""A PyTorch module, on its own device and in the user's thread, so that autocast holds."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map

from latentbn.errors import InputError
from latentbn.inputs.parts import LARGEST_EXACT, Named, Packed, Slots
from latentbn.models import trial as trials
from latentbn.models.heads import Ending, Head
from latentbn.models.protocol import Declared, Fingerprint, Kind, Layer, Reader, declared_by
from latentbn.models.pytorch import fingerprint, running
from latentbn.models.pytorch.running import POOLINGS, Call, squashed
from latentbn.models.runnable import Hook, RunnableModel
from latentbn.models.trial import Examples, Pass, Trial

# By the names of a module's classes, since other packages bring their own.
_KINDS: dict[Kind, str] = {
    "nonlinear": r"(?i:elu|silu|swish|mish|tanh|sigmoid|softplus|activation)|RNNBase",
    "pooling": r"(?<!Adaptive)(Max|Avg|LP)Pool\dd",
    "scaling": r"Embedding|Normalize",
}
_CHANNELS_FIRST = r"Conv(Transpose)?\dd|Pool\dd|(Batch|Instance)Norm|GroupNorm|Norm\dd"
_CHANNELS_LAST = r"Linear|LayerNorm|Embedding|RNNBase|MultiheadAttention"
_HALVES = (torch.float16, torch.bfloat16)


def _is_attention(module: nn.Module) -> bool:
    return "Attention" in type(module).__name__


def _describe(call: Call, module: nn.Module, shape: tuple[int, ...], is_block: bool) -> Layer:
    if call.function in POOLINGS:
        return Layer(call.name, shape, 0, "pooling")
    if call.function:
        return Layer(call.name, shape, kind="nonlinear")
    if is_block:
        attends = not _is_attention(module) and any(map(_is_attention, module.children()))
        return Layer(call.name, shape, kind="block", attends=attends)
    classes = " ".join(kind.__name__ for kind in type(module).__mro__)
    kinds: list[Kind] = [kind for kind, pattern in _KINDS.items() if re.search(pattern, classes)]
    says_first = getattr(module, "data_format", None) == "channels_first"
    first = says_first or re.search(_CHANNELS_FIRST, classes)
    axis = 0 if first else -1 if re.search(_CHANNELS_LAST, classes) else None
    # A quantised layer keeps its weights elsewhere than in parameters.
    has_weights = any(True for _ in module.parameters()) or hasattr(module, "_packed_params")
    return Layer(call.name, shape, axis, kinds[0] if kinds else "other", has_weights)


def _float(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor.dequantize() if tensor.is_quantized else tensor).float()


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    return _float(tensor.detach()).cpu().numpy()


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_complex() or tensor.is_nested)


@contextmanager
def _no_gradients() -> Iterator[None]:
    """Outside inference mode, so that tensors which a module keeps can be differentiated later."""
    with torch.inference_mode(False), torch.no_grad():
        yield


class TorchModel(RunnableModel):
    """Layers have the names of `named_modules()`. A reused module's second call is `name:2`, and
    a function such as `F.relu` that follows the module `name` is `name:relu`."""

    xp = torch
    packages = ("torch",)
    channels_first = True

    def __init__(
        self, given: nn.Module, head: str | int | None, examples: Examples | None = None
    ) -> None:
        super().__init__(given, head, examples)
        self.module = getattr(given, "_orig_mod", given)  # Hooks would make torch.compile retrace.
        if any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules()):
            raise InputError(
                "A TorchScript module takes no hooks. Pass the module it was made from, or save "
                "its activations as lb.Activations."
            )
        self._takes_tokens, self._may_watch = False, True
        # Its fast path, which watching turns off, would hand us tensors of ragged rows.
        self._skips_padding = any(isinstance(it, nn.TransformerEncoder) for it in given.modules())
        self._recurs = any(isinstance(it, nn.RNNBase) for it in given.modules())
        self._calls: dict[str, Call] = {}
        self._slots = running.slots_of(self.module)

    def _signature(self) -> Slots:
        return self._slots

    def declared(self) -> Declared:
        # A part that holds all the weights speaks for the whole. A backbone under a head does not.
        counts = {part: len(list(part.parameters())) for part in self.module.modules()}
        return declared_by(*(part for part in counts if counts[part] == counts[self.module]))

    def _first_float(self) -> torch.Tensor:
        tensors = chain(self.module.parameters(), self.module.buffers())
        return next((it for it in tensors if it.is_floating_point()), torch.zeros(()))

    def constant(self, array: np.ndarray) -> torch.Tensor:
        array = np.ascontiguousarray(array)  # PyTorch takes no reversed view.
        return torch.tensor(array, dtype=torch.float32, device=self._first_float().device)

    def _detached(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.clone()

    def _call_with(self, batch: Any) -> Callable[[], Any]:
        """The module's call on copies of a tensor or its parts, since a layer may work in place."""
        like = self._first_float()
        if not isinstance(batch, dict):
            dtype = torch.long if self._takes_tokens else like.dtype
            return partial(self.module, batch.to(like.device, dtype, copy=True))
        named = {
            name: it.to(
                like.device, like.dtype if it.is_floating_point() else it.dtype, copy=True
            ).contiguous()
            for name, it in batch.items()
        }
        whole = not self._slots.takes_others and not named.keys() & set(self._slots.names)
        unnamed = [named.pop(name) for name in sorted(filter(str.isdigit, named), key=int)]
        if whole:  # It has one argument for them all.
            return partial(self.module, named or tuple(unnamed))
        return partial(self.module, *unnamed, **named)

    def _call(self, x: torch.Tensor, shape: tuple[int, ...]) -> Callable[[], Any]:
        if not isinstance(shape, Packed):
            return self._call_with(x)
        parts = shape.batch(x, torch)
        return self._call_with(
            {p.name: parts[p.name].to(getattr(torch, p.dtype)) for p in shape.parts}
        )

    def plain_outputs(self, batch: np.ndarray | Named) -> list[np.ndarray]:
        with _no_gradients():
            call = self._call_with(tree_map(lambda it: torch.tensor(it.copy()), batch))
            return [_numpy(it) for it in running.run(self.module, call)[0] if _is_plain(it)]

    def _scores(
        self, x: Any, shape: tuple[int, ...], hooks: Mapping[str, Hook], head: Head | None
    ) -> Any:
        edits = []

        def apply(call: Call, output: torch.Tensor) -> Any:
            if call.name not in hooks or (change := hooks[call.name](_float(output))) is None:
                return None
            if output.is_quantized:
                raise InputError(f"Layer {call.name!r} is quantised, so it cannot be resampled.")
            edits.append(call)
            return output + change.to(output.dtype)

        calls, before = [self._calls[name] for name in hooks], head and head.before_squashing
        watched = before or any(call.function or self._skips_padding for call in calls)
        paths, n_watched = {call.path for call in calls}, len(x) if watched else 0
        outputs, _ = running.run(self.module, self._call(x, shape), paths, apply, n_watched)
        if head and calls and not (self._may_watch or edits or before):
            outputs, _ = running.run(self.module, self._call(x, shape))
        output = outputs[self.output_number or 0]
        mark = squashed(output) if before else None
        scores = mark.before if mark and mark.before is not None else output
        return _float(scores).reshape(len(x), -1) if head else None

    def _pass(self, shape: tuple[int, ...], rows: np.ndarray) -> Pass:
        found, ran, types = {}, set[nn.Module](), set[torch.dtype]()

        def note(call: Call, output: torch.Tensor) -> None:
            module = self.module.get_submodule(call.path)
            # What computes a layer's weights, such as `weight_norm`, is no layer inside it.
            if ".parametrizations." not in f".{call.path}":
                self._calls[call.name] = call
                is_block = any(part in ran for part in list(module.modules())[1:])
                layer = _describe(call, module, tuple(output.shape), is_block)
                values = _numpy(output) if _is_plain(output) else None
                found[call.name] = trials.seen(layer, values, len(rows))
                ran.add(module)
                types.add(output.dtype)

        with _no_gradients():
            call = self._call(self.constant(rows), shape)
            outputs, widest = running.run(self.module, call, None, note, len(rows))
        weights = chain(self.module.parameters(), self.module.buffers())
        half = any(dtype in _HALVES for dtype in types | {it.dtype for it in weights})
        return Pass(found, [_numpy(it) for it in outputs if _is_plain(it)], half, widest)

    def _embeds(self) -> bool:
        return any(isinstance(it, nn.Embedding | nn.EmbeddingBag) for it in self.module.modules())

    def _first_pass(self, shape: tuple[int, ...], rows: np.ndarray) -> Pass:
        """A module that does not take the rows as measurements gets them as tokens."""
        errors: dict[bool, Exception] = {}
        for _ in range(1 if isinstance(shape, Packed) else 2):
            try:
                return self._pass(shape, rows)
            except (InputError, MemoryError):
                raise
            except Exception as error:  # A module's own code can raise anything.
                errors[self._takes_tokens] = error
                self._takes_tokens ^= not isinstance(shape, Packed)
        raise errors.get(self._embeds() and not (rows % 1).any(), errors[self._takes_tokens])

    def passes(self, shape: tuple[int, ...], batches: Sequence[np.ndarray]) -> list[Pass]:
        passes = [self._first_pass(shape, batches[0])]
        passes += [self._pass(shape, rows) for rows in batches[1:]]
        number, half = self.output_number or 0, passes[0].coarse or self.rounds_coarsely()
        if len(passes) < 3 or number >= len(passes[0].outputs):
            return passes
        first, other, again = (one.outputs[number] for one in passes)
        with _no_gradients():
            plain, _ = running.run(self.module, self._call(self.constant(batches[1]), shape))
        # If reading its layers changes the output, that will come from a plain call of its own.
        changed = not trials.alike(_numpy(plain[number]), other, half)
        self._may_watch = not (changed and trials.alike(first, again, half))
        return passes

    def embeds_on_gpu(self) -> bool:
        """Whether one made-up index would stop every later call too."""
        return self._first_float().is_cuda and self._embeds()

    def own_precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(self._first_float().device.type, enabled=False)

    def why_unreadable(self, name: str) -> str | None:
        if name not in dict(self.module.named_modules(remove_duplicate=False)):
            return None
        return (
            f"The module {name!r} is never called under that name, or gives no tensor. Name one "
            "that holds it or follows it."
        )

    def _ending(self, trial: Trial, plain: Ending) -> Ending:
        rows, shape = trial.rows, trial.shape
        with _no_gradients():
            call = self._call(self.constant(rows), shape)
            outputs, _ = running.run(self.module, call, n_watched=len(rows))
        output = outputs[self.output_number or 0]
        if (mark := squashed(output)) is None:
            return plain
        ending = replace(plain, output=_numpy(output), squashing=mark.kind)
        usable = self._may_watch and mark.before is not None
        return ending.with_input(_numpy(mark.before) if usable else None)  # type: ignore[arg-type]

    def _compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        widest = self.trial(shapes[0]).widest

        def call(*batches: np.ndarray) -> list[np.ndarray]:
            if self._takes_tokens and ((batches[0] % 1).any() or batches[0].max() > LARGEST_EXACT):
                raise ValueError(f"the module takes whole numbers up to {LARGEST_EXACT:,}")
            # Many modules squeeze their output, and so lose the axis of a batch of one.
            size = len(batches[0])
            with _no_gradients():
                tensors = [
                    self.constant(np.repeat(b, 2, axis=0) if size == 1 else b) for b in batches
                ]
                return [_numpy(result)[:size] for result in function(*tensors)]

        # Every output is allocated anew, and large ones come slowly: so half as many inputs.
        return Reader(call, 2 * widest, in_threads=False)

    def in_threads(self) -> bool:
        # Autocast holds in the user's thread alone, and the switch for cuDNN in all of them.
        return not (self._recurs or torch.is_autocast_enabled(self._first_float().device.type))

    @contextmanager
    def differentiating(self) -> Iterator[None]:
        # cuDNN differentiates a recurrent layer only in training mode. Its `flags` would also set
        # TF32 in the older way, which PyTorch refuses once the user has set it in the newer.
        cudnn, before = torch.backends.cudnn, torch.backends.cudnn.enabled
        with torch.inference_mode(False), torch.enable_grad(), ExitStack() as undo:
            if self._recurs:
                undo.callback(setattr, cudnn, "enabled", before)
                cudnn.enabled = False
            yield

    def gradient(self, function: Callable[[Any], Any], x: Any, weights: Any = None) -> Any:
        with self.differentiating():
            x = x.clone().requires_grad_()
            value = function(x)
            if not value.requires_grad:
                return value, None
            weights = torch.ones_like(value) if weights is None else weights
            return value, torch.autograd.grad(value, x, weights, allow_unused=True)[0]

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """In this block, no gradient is recorded for the weights."""
        trained = [it.requires_grad_(False) for it in self.module.parameters() if it.requires_grad]
        try:
            yield
        finally:
            for parameter in trained:
                parameter.requires_grad_()

    def embedding_table(self, name: str) -> np.ndarray | None:
        module = self.module.get_submodule(self._calls[name].path)
        return _numpy(module.weight) if isinstance(module, nn.Embedding) else None

    def digests(self, settled: bool = True) -> Fingerprint:
        return fingerprint.digests(self.module, settled)

    def stamp(self) -> bytes:
        return fingerprint.stamp(self.module)

    def rounds_coarsely(self) -> bool:
        if not self._first_float().is_cuda or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
            return False
        backends: Any = torch.backends
        users = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
        return any(it.fp32_precision == "tf32" for it in users)
