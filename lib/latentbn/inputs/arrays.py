"""Turn whatever holds a user's inputs into `Inputs`, in the shape that a network takes."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from latentbn.errors import InputError, spelt, warn
from latentbn.inputs.parts import Packed, Slots, as_array, by_position, for_model, joined, packed
from latentbn.inputs.rows import (
    BLOCK_VALUES as BLOCK_VALUES,
    SCALE_SAMPLE_ROWS as SCALE_SAMPLE_ROWS,
    Inputs as Inputs,
    PerChannel as PerChannel,
    Shape as Shape,
    spans as spans,
)
from latentbn.inputs.streams import batches_of, is_shuffled
from latentbn.progress import progress

MAX_INPUTS = 50_000_000
SCALE_TOLERANCE = 10


def spool(batches: Iterable[np.ndarray], source: str) -> np.ndarray:
    """Write batches to a temporary file, and map it as one array."""
    first, count = None, 0
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            first = batch if first is None else first
            if batch.shape[1:] != first.shape[1:]:
                raise InputError(
                    f"Row {count} of {source} has shape {batch.shape[1:]}, but earlier rows have "
                    f"{first.shape[1:]}. Pad or resize them to one shape."
                )
            file.write(np.ascontiguousarray(batch, dtype=first.dtype).data)
            count += len(batch)
        if first is None or count == 0:
            return np.empty((0,))
        file.flush()
        return np.memmap(file, first.dtype, "r", shape=(count, *first.shape[1:]))


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _fits(shape: Shape, expected: Shape) -> bool:
    return len(shape) == len(expected) and all(
        wanted in (None, size) for size, wanted in zip(shape, expected, strict=True)
    )


def _of_parts(given: Any, expected: Shape | None, **about: Any) -> Inputs:
    """Inputs from what `for_model` gave."""
    if not isinstance(given, dict):
        return Inputs(given, **about)
    rows, packing = packed(given, expected if isinstance(expected, Packed) else None)
    return Inputs(rows, packing=packing, **about)


def _from_dataset(x: Any, expected: Shape | None, slots: Slots) -> Inputs | None:
    def is_one_input(shape: Shape) -> bool:
        return expected is not None and (_fits(shape, expected) or _fits((*shape, 1), expected))

    if (batches := batches_of(x, is_one_input, slots)) is None:
        return None
    labels: list[Any] = []

    def inputs() -> Iterable[Any]:
        for batch, own in progress(batches, "reading the dataset"):
            # Only class numbers or one-hot rows: an autoencoder's targets would fill the memory.
            labels.append(own if own is not None and own.ndim in (1, 2) else None)
            yield batch

    first = next(rest := iter(inputs()), np.empty(0))
    every: Any = chain([first], rest)
    rows = joined(list(every)) if isinstance(first, dict) else spool(every, "the dataset")
    found = np.concatenate(labels) if labels and all(own is not None for own in labels) else None
    about = {"source": "the dataset", "stored_labels": found, "shuffled": is_shuffled(x)}
    return _of_parts(rows, expected, **about)


def _from_container(x: Any, expected: Shape | None, slots: Slots) -> Inputs | None:
    """Inputs from a dict or a tuple of parts. A tuple or list of plain rows is no such thing."""
    if isinstance(x, tuple | list) and len(x) > 1 and all(hasattr(part, "shape") for part in x):
        fits = len(x) <= max(len(slots.names), slots.by_position) and isinstance(x, tuple)
        differ = isinstance(x, tuple) and not slots.names and len({p.shape for p in x}) > 1
        x = by_position(x, slots) if fits or differ or len(x) == slots.required else x
    if not isinstance(x, Mapping):
        return None
    given, labels = for_model(x, slots)
    return _of_parts(given, expected, stored_labels=labels)


def _repacked(inputs: Inputs, expected: Shape | None, slots: Slots) -> Inputs:
    """Inputs with several parts, with those that the model takes in the order of fitting."""
    packing: Any = inputs.packing
    names = [part.name for part in packing.parts]
    unknown = set(names) - set(slots.names) and not slots.takes_others
    if expected == packing or (expected is None and not unknown and slots.required == 1):
        return inputs
    given, _ = for_model(packing.unpacked(inputs.stored), slots)
    again = _of_parts(given, expected)
    same = again.packing == packing
    return inputs if same else replace(inputs, stored=again.stored, packing=again.packing)


def _column_order(found: list[str], wanted: Sequence[str]) -> list[int] | None:
    """Where the columns seen at fitting stand now, or None if only their position can tell."""
    if set(wanted) <= set(found):
        if any(found.count(name) > 1 for name in set(wanted)) and found != list(wanted):
            raise InputError("The table has two columns of one name. Give each its own.")
        return None if found == list(wanted) else [found.index(name) for name in wanted]
    if set(wanted) & set(found):
        missing = [name for name in wanted if name not in found]
        raise InputError(
            f"The table lacks the column {missing[0]!r}{' and others' * (len(missing) > 1)}, which "
            "it had at fitting. Rename its columns, or pass x.to_numpy() to go by position."
        )
    warn("The table has none of the column names seen at fitting, so it is read by position.")
    return None


def _from_frame(frame: Any, wanted: Sequence[str] | None) -> Inputs:
    names = [str(name) for name in frame.columns]
    if wanted and (order := _column_order(names, wanted)):
        frame = frame.iloc[:, order]
    return Inputs(frame.to_numpy(float, na_value=np.nan), columns=list(wanted or names))


def _shaped(rows: np.ndarray, expected: Shape, source: str) -> np.ndarray:
    """Add or drop axes of length 1, and flatten or unflatten rows. Never reorder axes."""
    shape = rows.shape[1:]
    if _fits(shape, expected):
        return rows
    if _fits((*shape, 1), expected):
        return rows[..., None]
    sizes = [size for size in expected if size is not None]
    flat = 1 in (len(shape), len(sizes)) and np.prod(shape) == np.prod(sizes)
    if (
        len(sizes) == len(expected)
        and shape
        and (flat or _without_ones(shape) == _without_ones(expected))
    ):
        return rows.reshape(len(rows), *sizes)
    hint = " For a single input, pass x[None]." if _fits(rows.shape, expected) else ""
    raise InputError(
        f"Each row of {source} has shape {shape}, but the model takes {expected}. "
        f"Give one input per row, in that shape.{hint}"
    )


def as_inputs(
    x: Any,
    expected: Shape | None = None,
    columns: Sequence[str] | None = None,
    slots: Slots | None = None,
) -> Inputs:
    """Accept an array, a tensor, a DataFrame, a `tf.data.Dataset`, a `DataLoader` or `Inputs`.

    A table with names is brought to the order of `columns`. A dict or a tuple holds the parts that
    go into a model's `slots`.
    """
    if getattr(x, "stands_for_model", None) is True:
        raise InputError("Saved activations stand in for the model too. Pass None as the model.")
    slots, inputs = slots or Slots(), None
    if isinstance(x, Inputs):
        inputs = _repacked(x, expected, slots) if x.packing else x
    elif (inputs := _from_container(x, expected, slots)) is None:
        inputs = _from_dataset(x, expected, slots)
    if inputs is None:
        try:
            inputs = _from_frame(x, columns) if hasattr(x, "columns") else Inputs(as_array(x))
        except InputError:
            raise
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"The inputs are not numbers of one shape: {error}") from error
    elif columns and inputs.columns and (order := _column_order(list(inputs.columns), columns)):
        flat = inputs.stored.reshape(len(inputs.stored), -1)
        inputs = replace(inputs, stored=flat[:, order], columns=columns)
    rows, source = inputs.stored, inputs.source
    if rows.dtype.kind not in "biuf" or rows.ndim == 0:
        raise InputError(
            f"Expected an array of real numbers in {source}, not {rows.dtype} of shape "
            f"{rows.shape}. To read a file or folder, call latentbn.load_inputs."
        )
    if rows.size == 0 or not len(inputs):
        raise InputError(f"There are no rows in {source} (shape {rows.shape}). Give at least one.")
    if len(rows) > MAX_INPUTS:
        raise InputError(f"{len(rows):,} rows are over the limit of {MAX_INPUTS:,}. Give a sample.")
    if slots.required > 1 and not inputs.packing:
        names = ", ".join(slots.names[: slots.required])
        raise InputError(
            f"The model takes {slots.required} inputs ({names}). Give a dict or tuple."
        )
    if inputs.packing and (inputs.scale is not None or inputs.offset is not None):
        raise InputError("Inputs with several parts take no scale or offset. Scale them first.")
    if expected is not None and isinstance(expected, Packed) != bool(inputs.packing):
        raise InputError(
            f"Each row of {source} is {inputs.shape}, but the model takes {expected} here. Give "
            "the same parts as at fitting."
        )
    if expected is None or inputs.packing:
        return inputs
    return replace(inputs, stored=_shaped(rows, expected, source))


def warn_if_rescaled(inputs: Inputs, fitted_magnitude: float) -> None:
    """Report inputs whose values are far larger or smaller than those at fitting."""
    magnitude = inputs.magnitude()
    smaller, larger = sorted((magnitude, fitted_magnitude))
    if not inputs.packing and smaller > 0 and larger > SCALE_TOLERANCE * smaller:
        warn(
            f"The values in {inputs.source} reach about {magnitude:.3g}, but those at fitting "
            f"reached about {fitted_magnitude:.3g}. If their units differ, rescale them, "
            f"or read them with {spelt('scale=')}."
        )
