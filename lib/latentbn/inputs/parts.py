"""Inputs with several parts, such as tokens and their mask.

The parts of one input lie side by side in one flat row, so that all else can treat it as an array.
Only the model takes the row apart again.

Batches of several lengths are filled up to the longest. The filler is cut off again before the
model is called, so that it gets each input with the padding that the user gave it.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from latentbn.errors import InputError, warn

LABEL_NAMES = {"y", "label", "labels", "target", "targets", "class", "outcome"}
LARGEST_EXACT = 2**24  # the whole numbers that float32 holds
FILLER = -1  # in a mask, at the steps that an input's own batch did not have
Named = dict[str, np.ndarray]


class InputPart(NamedTuple):
    """A part of one input. For the padding mask, `padding` is the value that marks padding."""

    name: str  # a number, if the model's argument has no name
    shape: tuple[int, ...]
    dtype: str
    padding: int | None = None
    ragged: bool = False  # It came in batches of several lengths.
    columns: tuple[str, ...] = ()  # if it came as a table


class Slots(NamedTuple):
    """A model's arguments, and how many of the first it needs, or can be given by position."""

    names: tuple[str, ...] = ()
    required: int = 1
    by_position: int = 1
    takes_others: bool = True
    ignores: Callable[[Named, str], bool] | None = None  # whether a part of a batch goes unused
    fitted: tuple[InputPart, ...] = ()  # the parts at fitting


class Packed(tuple[int, ...]):
    """The shape of a flat row, which also knows the `parts` in it."""

    parts: tuple[InputPart, ...]

    def __new__(cls, parts: Iterable[Sequence[Any]]) -> Self:
        stored: Any = ([tuple(v) if isinstance(v, list) else v for v in part] for part in parts)
        own = tuple(InputPart(*part) for part in stored)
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

    def has_steps(self, part: InputPart) -> bool:
        """Whether a part has a value for each step of the mask."""
        mask = self.mask
        return bool(mask and (part.ragged if mask.ragged else part.shape[:1] == mask.shape))

    def is_like(self, other: Any) -> bool:
        """Whether `other` has the same parts, apart from their number of steps."""
        theirs = getattr(other, "parts", ())
        return len(theirs) == len(self.parts) and all(
            (a.name, a.dtype) == (b.name, b.dtype) and self.fits(a, b.shape)
            for a, b in zip(self.parts, theirs, strict=True)
        )

    def fits(self, part: InputPart, shape: tuple[int, ...]) -> bool:
        """Whether one of its parts may come in `shape`."""
        return part.shape == shape or (self.has_steps(part) and part.shape[1:] == shape[1:])

    def lengths(self, rows: Any, xp: Any = np) -> Any:
        """The steps that each input came with, padding included. None if all have the same."""
        mask = self.mask
        return xp.sum(self.split(rows, xp)[mask.name] > FILLER, 1) if mask and mask.ragged else None

    def batch(self, rows: Any, xp: Any = np) -> dict[str, Any]:
        """Each part of inputs of one length, without the filler."""
        parts, lengths = self.split(rows, xp), self.lengths(rows, xp)
        return parts | {p.name: parts[p.name][:, : lengths[0]] for p in self.parts if p.ragged}

    def unpacked(self, rows: np.ndarray) -> Named:
        """`batch`, with each part in its own type."""
        return {p.name: self.batch(rows)[p.name].astype(p.dtype) for p in self.parts}

    def is_measured(self) -> np.ndarray:
        """For each value of a row, whether it may change gradually."""
        gradual = [part.dtype == "float32" and part.padding is None for part in self.parts]
        return np.repeat(gradual, [math.prod(part.shape) for part in self.parts])

    def is_real(self, rows: Any, xp: Any = np) -> Any:
        """(inputs, steps) truth values, which are false at padding. None without a mask."""
        if not self.mask:
            return None
        marks = self.split(rows, xp)[self.mask.name]
        return (xp.abs(marks - self.mask.padding) > 0) & (marks > FILLER)

    def padding(self, rows: np.ndarray) -> np.ndarray:
        """For inputs with a mask, the (inputs, 2) steps of padding before and after the rest."""
        real, lengths = self.is_real(rows), self.lengths(rows)
        before = real.argmax(axis=1)
        rest = (real.shape[1] if lengths is None else lengths) - real.sum(axis=1) - before
        return np.column_stack([before, rest])

    def is_content(self, rows: np.ndarray) -> np.ndarray:
        """For each value of the rows, whether it is no padding."""
        real, content = self.is_real(rows), np.ones(rows.shape, bool)
        for part, view in zip(self.parts, self.split(content).values(), strict=True):
            if self.has_steps(part):
                view[~real] = False
        return content


def as_array(value: Any) -> np.ndarray:
    """An array, also from a PyTorch tensor on any device. A missing number becomes NaN."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    array = value.astype(float).filled(np.nan) if np.ma.is_masked(value) else np.asarray(value)
    if array.dtype == object and not any(isinstance(it, str) for it in array.flat):
        with suppress(TypeError, ValueError):
            return np.where(pd.isna(array), np.nan, array).astype(float)
    return array


def by_position(values: Sequence[Any], slots: Slots) -> dict[str, Any]:
    """The values under the names of the model's first arguments, or else under their numbers."""
    names = slots.names if len(values) <= len(slots.names) else range(len(values))
    return dict(zip(map(str, names), values, strict=False))


def _is_mask(name: str, array: np.ndarray) -> bool:
    return "mask" in name.lower() and array.ndim == 2 and bool(np.isin(array, (0, 1)).all())


def _require_mask_in_place(arrays: Named, slots: Slots) -> None:
    strays = [name for name in arrays if _is_mask(name, arrays[name]) and name not in slots.names]
    places = [name for name in slots.names if "mask" in name.lower()]
    if strays and places and not arrays.keys() & set(places):
        raise InputError(
            f"The inputs have a part {strays[0]!r}, but the model calls its mask {places[0]!r}. "
            "Rename the part, or leave it out."
        )


def for_model(given: Mapping[Any, Any], slots: Slots, tell: bool = True) -> tuple[Any, Any]:
    """The parts that a model uses, and the labels or None. A lone first part becomes an array."""
    try:
        arrays = {str(name): as_array(value) for name, value in given.items() if value is not None}
    except ValueError as error:
        raise InputError(
            "The rows of a part differ in length. Pad them, as a tokenizer does with padding=True."
        ) from error
    needed, fitted = slots.names[: slots.required], [part.name for part in slots.fitted]
    labels = [arrays.pop(name) for name in list(arrays) if name in LABEL_NAMES - {*needed}]
    numeric = [name for name, array in arrays.items() if array.dtype.kind in "biuf"]
    known = [name for name in slots.names if name in numeric]
    offered = {
        n: arrays[n] for n in (known + numeric if slots.takes_others or not known else known)
    }
    if not offered or (len(needed) > 1 and not set(needed) <= set(offered)):
        raise InputError(
            f"The model takes {len(needed) or 1} inputs ({', '.join(needed)}), but of the parts "
            f"{list(given)} it can be given {known or 'none'}. Give numbers under these names."
        )
    _require_mask_in_place(arrays, slots)
    taken = {
        name: array
        for name, array in offered.items()
        if name in (*known, *fitted)
        or _is_mask(name, array)
        or not (len(offered) > 1 and slots.ignores and slots.ignores(offered, name))
    } or offered
    if tell and (left_out := [name for name in arrays if name not in taken]):
        warn(f"The parts {left_out} are left out, since the model does not use them.")
    first, *others = taken
    by_name = first in (*slots.names[1:], *fitted) or (len(offered) > 1 and first not in known)
    return taken if others or by_name else taken[first], (*labels, None)[0]


def _padding_mark(name: str, arrays: Named) -> int | None:
    """0 for a padding mask, 1 for one in PyTorch's own style, and None for any other part."""
    if not _is_mask(name, mask := arrays[name]):
        return None
    if name == "attention_mask":
        return 0
    steps = (a for other, a in arrays.items() if other != name and a.shape[:2] == mask.shape)
    first = next(steps, mask)
    # Padding is one value throughout, on whichever side it stands.
    varies = [len(np.unique(first[mask == mark])) > 1 for mark in (0, 1)]
    return varies.index(False) if sum(varies) == 1 else int(not mask[:, 0].any())


def _has_fractions(array: np.ndarray) -> bool:
    return bool((np.nan_to_num(array) % 1).any())


def _described(name: str, arrays: Named) -> InputPart:
    array = arrays[name]
    if array.dtype.kind in "iu" and np.abs(array).max() > LARGEST_EXACT:
        raise InputError(f"{name} holds whole numbers above {LARGEST_EXACT:,}, the limit.")
    dtype = {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int64")
    if np.isnan(array).any() and not _has_fractions(array):  # Only its gaps made it float.
        dtype = "int64"
    return InputPart(name, array.shape[1:], dtype, _padding_mark(name, arrays))


def _ragged_parts(batches: Sequence[Named]) -> tuple[list[str], str | None]:
    """The parts whose length differs between the batches, and the mask that they follow."""
    first = batches[0]
    for batch in batches:
        shapes = {name: array.shape for name, array in batch.items()}
        if len({it[:1] for it in shapes.values()}) > 1 or not all(
            it and all(it) for it in shapes.values()
        ):
            raise InputError(f"Each part needs a row per input, but the shapes are {shapes}.")
        if batch.keys() != first.keys():
            raise InputError(f"The batches differ in their parts: {list(first)} and {list(batch)}.")
    ragged = [name for name in first if len({batch[name].shape[1:] for batch in batches}) > 1]
    mask = next((name for name in ragged if _is_mask(name, first[name])), None)
    for name in ragged:
        others = first[name].shape[2:]
        if not mask or any(b[name].shape != (*b[mask].shape, *others) for b in batches):
            raise InputError(
                f"The batches differ in the shape of {name!r}, and no padding mask of that length "
                "comes with it. Pad them to one length."
            )
    return ragged, mask


def joined(batches: Sequence[Named]) -> tuple[Named, list[InputPart]]:
    """The batches as one, and its parts. With a mask they may differ in length."""
    ragged, mask = _ragged_parts(batches)
    lengths = [batch[mask].shape[1] if mask else 0 for batch in batches]
    steps = np.arange(max(lengths))
    arrays = {
        name: np.concatenate(
            [b[name].take(steps, 1, mode="clip") if name in ragged else b[name] for b in batches]
        )
        for name in batches[0]
    }
    # Pages show the first part, so masks and other flags go last.
    names = sorted(arrays, key=lambda name: np.isin(arrays[name], (0, 1)).all())
    parts = [_described(name, arrays)._replace(ragged=name in ragged) for name in names]
    if mask:
        own = np.repeat(lengths, [len(batch[mask]) for batch in batches])
        arrays[mask] = np.where(steps < own[:, None], arrays[mask].astype("f"), FILLER)
    return arrays, parts


def _like_fitted(arrays: Named, own: Packed, fitted: Packed) -> Packed:
    """The fitted parts, with the steps that `own` has."""
    found = {part.name: part for part in own.parts}
    same = found.keys() == {part.name for part in fitted.parts}
    if not same or not all(fitted.fits(it, found[it.name].shape) for it in fitted.parts):
        raise InputError(f"The inputs have the parts {own}, but those at fitting had {fitted}.")
    return Packed(
        part._replace(
            shape=found[part.name].shape,
            ragged=found[part.name].ragged,
            dtype="float32" if _has_fractions(arrays[part.name]) else part.dtype,
        )
        for part in fitted.parts
    )


def packed(
    arrays: Named, parts: Iterable[InputPart], fitted: Sequence[InputPart] = ()
) -> tuple[np.ndarray, Packed]:
    """The flat rows and their shape. With a mask, they may be longer or shorter than `fitted`."""
    shape = _like_fitted(arrays, Packed(parts), Packed(fitted)) if fitted else Packed(parts)
    flat = (arrays[part.name].reshape(len(arrays[part.name]), -1) for part in shape.parts)
    return np.hstack(list(flat), dtype=np.float32, casting="unsafe"), shape
