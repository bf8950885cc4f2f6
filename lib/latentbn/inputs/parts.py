"""Inputs with several parts, such as tokens and their mask.

The parts of one input lie side by side in one flat row, so that all else can treat it as an array.
Only the model takes the row apart again.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from latentbn.errors import InputError, warn

LABEL_NAMES = {"y", "label", "labels", "target", "targets", "class", "outcome"}
LARGEST_EXACT = 2**24  # the whole numbers that float32 holds
Named = dict[str, np.ndarray]


class InputPart(NamedTuple):
    """A part of one input. For the padding mask, `padding` is the value that marks padding."""

    name: str  # a number, if the model's argument has no name
    shape: tuple[int, ...]
    dtype: str
    padding: int | None = None


class Slots(NamedTuple):
    """A model's arguments, and how many of the first it needs, or can be given by position."""

    names: tuple[str, ...] = ()
    required: int = 1
    by_position: int = 1
    takes_others: bool = True


class Packed(tuple[int, ...]):
    """The shape of a flat row, which also knows the `parts` in it."""

    parts: tuple[InputPart, ...]

    def __new__(cls, parts: Iterable[Sequence[Any]]) -> Self:
        own = tuple(InputPart(name, tuple(shape), *rest) for name, shape, *rest in parts)
        packed = super().__new__(cls, [sum(math.prod(part.shape) for part in own)])
        packed.parts = own
        return packed

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.parts,)

    def __eq__(self, other: object) -> bool:
        return self.parts == getattr(other, "parts", None)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.parts)

    def __repr__(self) -> str:
        return ", ".join(f"{part.name} {part.shape}" for part in self.parts)

    @property
    def mask(self) -> InputPart | None:
        """The part that tells which steps are padding."""
        return next((part for part in self.parts if part.padding is not None), None)

    def split(self, rows: Any, xp: Any = np) -> dict[str, Any]:
        """Each part of a batch, still as float32."""
        ends = np.cumsum([0, *(math.prod(part.shape) for part in self.parts)]).tolist()
        return {
            part.name: xp.reshape(rows[:, start:end], (-1, *part.shape))
            for part, start, end in zip(self.parts, ends, ends[1:], strict=False)
        }

    def unpacked(self, rows: np.ndarray) -> Named:
        """Each part of a batch, in its own type."""
        return {p.name: self.split(rows)[p.name].astype(p.dtype) for p in self.parts}

    def is_measured(self) -> np.ndarray:
        """For each value of a row, whether it may change gradually."""
        gradual = [part.dtype == "float32" and part.padding is None for part in self.parts]
        return np.repeat(gradual, [math.prod(part.shape) for part in self.parts])

    def is_real(self, rows: Any, xp: Any = np) -> Any:
        """(inputs, steps) truth values, which are false at padding. None without a mask."""
        return self.mask and xp.abs(self.split(rows, xp)[self.mask.name] - self.mask.padding) > 0


def as_array(value: Any) -> np.ndarray:
    """An array, also from a PyTorch tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    return np.asarray(value)


def by_position(values: Sequence[Any], slots: Slots) -> dict[str, Any]:
    """The values under the names of the model's first arguments, or else under their numbers."""
    names = slots.names if len(values) <= len(slots.names) else range(len(values))
    return dict(zip(map(str, names), values, strict=False))


def for_model(given: Mapping[Any, Any], slots: Slots, tell: bool = True) -> tuple[Any, Any]:
    """The parts that a model takes, and the labels or None. A lone first part becomes an array."""
    try:
        arrays = {str(name): as_array(value) for name, value in given.items() if value is not None}
    except ValueError as error:
        raise InputError(
            "The rows of a part differ in length. Pad them, as a tokenizer does with padding=True."
        ) from error
    needed = slots.names[: slots.required]
    labels = [arrays.pop(name) for name in list(arrays) if name in LABEL_NAMES - {*needed}]
    numeric = [name for name, array in arrays.items() if array.dtype.kind in "biuf"]
    known = [name for name in slots.names if name in numeric]
    taken = list(dict.fromkeys(known + numeric * (slots.takes_others or not known)))
    if not taken or (len(needed) > 1 and not set(needed) <= set(taken)):
        raise InputError(
            f"The model takes {len(needed) or 1} inputs ({', '.join(needed)}), but of the parts "
            f"{list(given)} it can be given {known or 'none'}. Give numbers under these names."
        )
    if tell and (left_out := [name for name in arrays if name not in taken]):
        warn(f"The parts {left_out} are left out, since the model does not take them.")
    lone = len(taken) == 1 and taken[0] not in slots.names[1:]
    return arrays[taken[0]] if lone else {name: arrays[name] for name in taken}, (*labels, None)[0]


def _padding_mark(name: str, array: np.ndarray) -> int | None:
    """0 for a padding mask, 1 for one in PyTorch's own style, and None for any other part."""
    if "mask" not in name.lower() or array.ndim != 2 or not np.isin(array, (0, 1)).all():
        return None
    return int(name != "attention_mask" and not array[:, 0].any())


def joined(batches: Sequence[Named]) -> Named:
    """The batches as one. With a mask they may differ in length, and are padded at the end."""
    first = batches[0]
    marks = {name: _padding_mark(name, array) for name, array in first.items()}
    mask = next((name for name, mark in marks.items() if mark is not None), None)

    def whole(name: str) -> np.ndarray:
        arrays = [batch[name] for batch in batches]
        if mask is None or len({array.shape[1:2] for array in arrays}) == 1:
            return np.concatenate(arrays)
        # Some models know padding by its token, so it is continued with the one in use.
        used = np.concatenate([batch[name][batch[mask] == marks[mask]][:1] for batch in batches])
        shape = sum(map(len, arrays)), max(a.shape[1] for a in arrays), *arrays[0].shape[2:]
        rows = np.full(shape, used[0] if len(used) else marks[name] or 0, arrays[0].dtype)
        for array, end in zip(arrays, np.cumsum(list(map(len, arrays))), strict=True):
            rows[end - len(array) : end, : array.shape[1]] = array
        return rows

    try:
        return {name: whole(name) for name in first}
    except (ValueError, KeyError, IndexError) as error:
        raise InputError(f"The dataset's batches differ in their parts: {error}") from error


def _like_fitted(arrays: Named, fitted: Packed) -> Packed:
    """The fitted parts, with the number of steps that `arrays` have."""
    parts, mask = list(fitted.parts), fitted.mask
    if mask and mask.name in arrays:
        steps = arrays[mask.name].shape[1:]
        for number, part in enumerate(parts):
            if part.shape[:1] == mask.shape:
                parts[number] = part._replace(shape=steps + part.shape[1:])
    found = {name: array.shape[1:] for name, array in arrays.items()}
    if found != {part.name: part.shape for part in parts}:
        raise InputError(f"The inputs have the parts {found}, but those at fitting had {fitted}.")
    return Packed(
        part._replace(dtype="float32") if (arrays[part.name] % 1).any() else part for part in parts
    )


def packed(arrays: Named, fitted: Packed | None = None) -> tuple[np.ndarray, Packed]:
    """The flat rows and their shape. With a mask, they may be longer or shorter than `fitted`."""
    if len({array.shape[:1] for array in arrays.values()} - {()}) != 1 or not all(
        array.ndim and array.size for array in arrays.values()
    ):
        shapes = {name: array.shape for name, array in arrays.items()}
        raise InputError(f"Each part needs a row per input, but the shapes are {shapes}.")
    for name, array in arrays.items():
        if array.dtype.kind in "iu" and np.abs(array).max() > LARGEST_EXACT:
            raise InputError(f"{name} holds whole numbers above {LARGEST_EXACT:,}, the limit.")
    types = {"b": "bool", "f": "float32"}
    shape = Packed(
        (name, array.shape[1:], types.get(array.dtype.kind, "int64"), _padding_mark(name, array))
        # Pages show the first part, so masks and other flags go last.
        for name, array in sorted(arrays.items(), key=lambda it: np.isin(it[1], (0, 1)).all())
    )
    shape = shape if fitted is None else _like_fitted(arrays, fitted)
    flat = (arrays[part.name].reshape(len(arrays[part.name]), -1) for part in shape.parts)
    return np.hstack(list(flat), dtype=np.float32, casting="unsafe"), shape
