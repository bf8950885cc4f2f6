"""Read a `tf.data.Dataset` or a PyTorch `DataLoader` once: a second pass could be shuffled."""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    room = slots.names[count : slots.by_position] if flat else ()
    if tell and (unused or (label and room and not room[0].isdigit())):
        warn(
            f"Of the {len(batch)} parts of each batch, the model gets the first {count}"
            + (f", and part {label + 1} is taken for the labels" if label else "")
            + "".join(f". It could also take {name!r}." for name in room[:1])
            + f". The parts {unused} are left out." * bool(unused and not room)
            + " To give it others, yield dicts with the names of its arguments."
        )
    return batch[:count] if count > 1 else batch[0], label and as_array(batch[label])


def _split(batch: Any, slots: Slots, tell: bool) -> tuple[Any, Any]:
    """A batch's inputs, as an array or a dict of them, and its labels or None."""
    is_sequence = isinstance(batch, tuple | list)
    inputs, labels = _from_sequence(batch, slots, tell) if is_sequence else (batch, None)
    inputs = by_position(inputs, slots) if isinstance(inputs, tuple | list) else inputs
    if isinstance(inputs, Mapping):
        inputs, named = for_model(inputs, slots, tell)
        return inputs, labels if named is None else named
    if not hasattr(inputs, "shape"):
        raise InputError(f"The dataset must yield arrays, not a {type(inputs).__name__}.")
    return as_array(inputs), labels


def _keras_batches(dataset: Any, is_one_input: Any) -> Iterable[Any]:
    tf = sys.modules["tensorflow"]
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset repeats for ever. Remove .repeat(), or add .take(n).")
    element = tuple(tf.nest.flatten(dataset.element_spec)[0].shape)
    single = element[:1] != (None,) and is_one_input(element)
    if not single and element[:1] != (None,):
        warn(
            "The dataset's batches have a fixed size. If that comes from drop_remainder=True, "
            "its last inputs are left out."
        )
    return (dataset.batch(BATCH_SIZE) if single else dataset).as_numpy_iterator()


def _torch_batches(x: Any, data: Any) -> Iterable[Any]:
    if not isinstance(x, data.DataLoader):
        return data.DataLoader(x, BATCH_SIZE)
    if x.batch_sampler is None and isinstance(x.dataset, data.TensorDataset):
        return _torch_batches(x.dataset, data)
    sampler: Any = x.batch_sampler
    if getattr(sampler, "drop_last", False):
        sized = not isinstance(x.dataset, data.IterableDataset)
        lost = len(sampler.sampler) % sampler.batch_size if sized else "few"
        if lost:
            warn(f"The loader has drop_last=True, so its last {lost} inputs are left out.")
    return x


def batches_of(
    x: Any, is_one_input: Any, slots: Slots | None = None
) -> Iterator[tuple[Any, Any]] | None:
    """(inputs, labels or None) for each batch of a dataset, or None if `x` is no dataset."""
    data = sys.modules.get("torch.utils.data")
    if hasattr(x, "element_spec"):
        batches = _keras_batches(x, is_one_input)
    elif data and isinstance(x, data.DataLoader | data.Dataset):
        batches = _torch_batches(x, data)
    else:
        return None
    return (_split(batch, slots or Slots(), number == 0) for number, batch in enumerate(batches))


def is_shuffled(x: Any) -> bool:
    """Whether a dataset is known to yield its inputs in a random order."""
    if hasattr(x, "element_spec"):
        return "Shuffle" in type(x).__name__ or any(map(is_shuffled, x._inputs()))
    sampler = getattr(getattr(x, "batch_sampler", None), "sampler", getattr(x, "sampler", None))
    names = " ".join(kind.__name__ for kind in type(sampler).__mro__)
    return "Random" in names or getattr(sampler, "shuffle", False) is True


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
