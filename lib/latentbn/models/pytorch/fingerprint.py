"""Tell one module from another by its weights and settings."""

import re
from collections.abc import Iterator
from itertools import chain
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import nn

from latentbn.models.protocol import Fingerprint, array_digest, digest, unordered_digest

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}
_SETTINGS = (int, float, str, FunctionType, BuiltinFunctionType)
MAX_RESCALINGS = 10


def _settled(weight: torch.Tensor, embedding: nn.Embedding) -> torch.Tensor:
    """An embedding with `max_norm` rescales the rows that it looks up. This is where that ends."""
    weight, rows = weight.clone(), torch.arange(len(weight), device=weight.device)
    for _ in range(MAX_RESCALINGS):
        before = weight.clone()
        torch.embedding_renorm_(weight, rows, embedding.max_norm or 0, embedding.norm_type)
        if torch.equal(before, weight):
            break
    return weight


def _weights(module: nn.Module, settled: bool = True) -> Iterator[tuple[str, torch.Tensor]]:
    """Each weight and buffer, dense and flat."""
    changing = {
        id(part.weight): part
        for part in module.modules()
        if settled and isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.max_norm
    }
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        plain, embedding = tensor.detach(), changing.get(id(tensor))
        plain = _settled(plain, embedding) if embedding else plain  # type: ignore[arg-type]
        if plain.layout != torch.strided:
            entries = plain.to_sparse_coo().coalesce()
            yield name, entries.indices().contiguous().reshape(-1)
            plain = entries.values()
        yield name, (plain.int_repr() if plain.is_quantized else plain).contiguous().reshape(-1)


def digests(module: nn.Module, settled: bool = True) -> Fingerprint:
    """The fingerprint without its response."""
    weights = [
        array_digest(tensor.cpu().view(torch.uint8).numpy())
        for name, tensor in _weights(module, settled)
        if not name.endswith("num_batches_tracked")
    ]
    # The names of classes and attributes are the user's; PyTorch's own modules show settings.
    settings = [
        (type(part).__name__, re.sub(r"(, )?inplace=\w+", "", part.extra_repr()))
        for part in module.modules()
        if type(part).__module__.startswith("torch.") and not any(part.children())
    ]
    version = torch.__version__.split("+")[0]
    return Fingerprint(
        "a PyTorch module", version, unordered_digest(weights), digest(settings, weights)
    )


def stamp(module: nn.Module) -> bytes:
    """Sums of the weights, and of their bits, in which no small change is rounded away.

    It also holds each part's `forward` and its attributes that are numbers, texts or functions.
    """
    found: list[Any] = []
    for _, tensor in _weights(module):
        bits = tensor.view(_INTEGERS.get(tensor.element_size(), torch.int64))
        found += [tensor.sum().item(), bits.sum(dtype=bits.dtype).item()]
    for part in module.modules():
        own = [value for name, value in vars(part).items() if name != "training"]
        found += [type(part).forward, *(it for it in own if isinstance(it, _SETTINGS))]
    return repr(found).encode()
