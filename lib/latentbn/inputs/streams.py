"""Read a dataset or a loader, and only once: a second pass could be shuffled."""

import copy
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from numbers import Number
from typing import Any

import numpy as np

from latentbn.errors import InputError, warn
from latentbn.inputs.parts import Slots, as_array, by_position, for_model

BATCH_SIZE = 256


def _may_be_labels(value: Any) -> bool:
    """Whether a batch has one value per input, or rows that add up to 1."""
    rows = as_array(value) if hasattr(value, "shape") else np.empty(())
    if rows.ndim == 2 and rows.shape[1] > 1:
        return rows.dtype.kind in "biuf" and np.allclose(rows.sum(axis=1), 1, atol=1e-3)
    return rows.ndim in (1, 2)


def _from_sequence(batch: Sequence[Any], slots: Slots, tell: bool) -> tuple[Any, Any]:
    """The model gets the parts that it needs, and those it has room for up to the labels."""
    count, flat = 1, hasattr(batch[0], "shape")
    while flat and count < min(len(batch), slots.by_position) and hasattr(batch[count], "shape"):
        if count >= slots.required and _may_be_labels(batch[count]):
            break
        count += 1
    rest = range(count, len(batch))
    label = next((number for number in rest if _may_be_labels(batch[number])), None)
    unused = [number + 1 for number in rest if number != label]
    room = [name for name in slots.names[count : slots.by_position] if flat and not name.isdigit()]
    seen = f"Of the {len(batch)} parts of each batch, the model gets the first {count}"
    seen += f", and part {label + 1} is taken for the labels" if label else ""
    remedy = "To give it others, yield dicts with the names of its arguments."
    if room and any(hasattr(batch[number - 1], "shape") for number in unused):
        raise InputError(
            f"Each batch has {len(batch)} parts, and part {count + 1} could be the labels or the "
            f"model's {room[0]!r}. Yield dicts with the names of its arguments, and 'labels'."
        )
    if tell and unused:
        warn(f"{seen}. The parts {unused} are left out. {remedy}")
    elif tell and label and room:
        warn(f"{seen}. It could also take {room[0]!r}. {remedy}")
    return batch[:count] if count > 1 else batch[0], label and as_array(batch[label])


def _split(batch: Any, slots: Slots, tell: bool) -> tuple[Any, Any]:
    """A batch's inputs, as an array or a dict of them, and its labels or None."""
    is_sequence = isinstance(batch, tuple | list)
    inputs, labels = _from_sequence(batch, slots, tell) if is_sequence else (batch, None)
    inputs = by_position(inputs, slots) if isinstance(inputs, tuple | list) else inputs
    if isinstance(inputs, Mapping):
        for name, part in inputs.items():
            if isinstance(part, list) and part and hasattr(part[0], "detach"):
                raise InputError(
                    f"The loader yields {name!r} as a list of tensors, which may be its rows or "
                    "its columns. Let the dataset yield arrays, or stack them in collate_fn."
                )
        inputs, named = for_model(inputs, slots, tell)
        return inputs, labels if named is None else named
    if not hasattr(inputs, "shape") or as_array(inputs).dtype.kind not in "biuf":
        raise InputError(f"The dataset must yield arrays of numbers, not {inputs!r:.60}.")
    return as_array(inputs), labels


def _as_arrays(row: Any) -> Any:
    """One input with an array for each part. A list of plain numbers is one part."""
    if isinstance(row, Mapping):
        return {name: as_array(part) for name, part in row.items()}
    if isinstance(row, tuple | list) and all(isinstance(it, Number | list | None) for it in row):
        with suppress(ValueError):  # Then it is a list and its label, for example.
            if isinstance(row, list) or not any(isinstance(it, list) for it in row):
                return as_array(row)
    return tuple(map(_as_arrays, row)) if isinstance(row, tuple | list) else as_array(row)


def _shapes(row: Any) -> Any:
    if isinstance(row, dict):
        return {name: _shapes(part) for name, part in row.items()}
    return tuple(map(_shapes, row)) if isinstance(row, tuple) else row.shape


def _stacked(rows: Sequence[Any]) -> Any:
    if isinstance(rows[0], dict):
        return {name: _stacked([row[name] for row in rows]) for name in rows[0]}
    if isinstance(rows[0], tuple):
        return tuple(map(_stacked, zip(*rows, strict=True)))
    batch = np.stack(rows)
    return batch if batch.dtype.kind in "biuf" else batch.tolist()


def collated(rows: Sequence[Any]) -> list[Any]:
    """Batches of the neighbouring inputs that have one shape, so that none is padded."""
    try:
        return [_stacked(list(alike)) for _, alike in groupby(map(_as_arrays, rows), _shapes)]
    except ValueError as error:
        raise InputError(f"A part of the dataset's inputs is no array: {error}") from error


def _batched(rows: Iterable[Any]) -> Iterator[Any]:
    rest = iter(rows)
    while batches := collated(list(islice(rest, BATCH_SIZE))):
        yield from batches


def _keras_batches(dataset: Any, is_one_input: Any) -> Iterable[Any]:
    tf = sys.modules["tensorflow"]
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset repeats for ever. Remove .repeat(), or add .take(n).")
    element = tuple(tf.nest.flatten(dataset.element_spec)[0].shape)
    if is_one_input(element):
        return _batched(dataset.as_numpy_iterator())
    if element[:1] != (None,):
        warn(
            "The dataset's batches have a fixed size. If that comes from drop_remainder=True, "
            "its last inputs are left out."
        )
    return dataset.as_numpy_iterator()


def _torch_batches(x: Any, data: Any) -> Iterable[Any]:
    if not isinstance(x, data.DataLoader):
        x = data.DataLoader(x, BATCH_SIZE)
    if x.batch_sampler is None and isinstance(x.dataset, data.TensorDataset):
        return _torch_batches(x.dataset, data)
    sampler: Any = x.batch_sampler
    if getattr(sampler, "drop_last", False):
        sized = not isinstance(x.dataset, data.IterableDataset)
        lost = len(sampler.sampler) % sampler.batch_size if sized else "few"
        if lost:
            warn(f"The loader has drop_last=True, so its last {lost} inputs are left out.")
    if x.collate_fn is not data.default_collate or type(x) is not data.DataLoader:
        return x
    x = copy.copy(x)  # PyTorch's own collation would transpose plain lists.
    x.collate_fn, x._iterator = collated, None
    return chain.from_iterable(x)


def _is_list_of_dicts(x: Any) -> bool:
    """As a `datasets.Dataset` is too. Keras' `PyDataset` holds batches."""
    if hasattr(x, "__array__") or hasattr(x, "num_batches") or not hasattr(x, "__len__"):
        return False
    with suppress(LookupError, TypeError):
        return isinstance(x[0], Mapping)
    return False


def batches_of(x: Any, is_one_input: Any, slots: Slots) -> Iterator[tuple[Any, Any]] | None:
    """(inputs, labels or None) for each batch of a dataset, or None if `x` is no dataset."""
    data = sys.modules.get("torch.utils.data")
    if hasattr(x, "element_spec"):
        batches = _keras_batches(x, is_one_input)
    elif data and isinstance(x, data.DataLoader | data.Dataset):
        batches = _torch_batches(x, data)
    elif _is_list_of_dicts(x):
        batches = _batched(x[number] for number in range(len(x)))
    else:
        return None
    return (_split(batch, slots, number == 0) for number, batch in enumerate(batches))


def is_shuffled(x: Any) -> bool:
    """Whether a dataset is known to yield its inputs in a random order."""
    if hasattr(x, "element_spec"):
        return "Shuffle" in type(x).__name__ or any(map(is_shuffled, x._inputs()))
    sampler = getattr(getattr(x, "batch_sampler", None), "sampler", getattr(x, "sampler", None))
    names = " ".join(kind.__name__ for kind in type(sampler).__mro__)
    return "Random" in names or getattr(sampler, "shuffle", False) is True


def spool(batches: Iterable[np.ndarray], source: str, remedy: str) -> np.ndarray:
    """Write batches to a temporary file, and map it as one array."""
    first, count = None, 0
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            first = batch if first is None else first
            if batch.shape[1:] != first.shape[1:]:
                raise InputError(
                    f"Row {count} of {source} has shape {batch.shape[1:]}, but earlier rows have "
                    f"{first.shape[1:]}. {remedy}"
                )
            with np.errstate(all="ignore"):
                stored = np.ascontiguousarray(batch, dtype=first.dtype)
            # Rounding to float32 is no loss, since that is what the model gets.
            if first.dtype not in (batch.dtype, np.float32) and not np.array_equal(
                stored, batch, equal_nan=True
            ):
                raise InputError(
                    f"Row {count} of {source} holds {batch.dtype}, but earlier rows hold "
                    f"{first.dtype}. Give them all one type."
                )
            file.write(stored.data)
            count += len(batch)
        if first is None or count == 0:
            return np.empty((0,))
        file.flush()
        return np.memmap(file, first.dtype, "r", shape=(count, *first.shape[1:]))
