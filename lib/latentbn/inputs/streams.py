"""Read a `tf.data.Dataset` or a PyTorch `DataLoader` once: a second pass could be shuffled."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from latentbn.errors import InputError

LABEL_NAMES = {"y", "label", "labels", "target", "targets", "class", "outcome"}
BATCH_SIZE = 256


def as_array(value: Any) -> np.ndarray:
    """An array, also from a PyTorch tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    return np.asarray(value)


def _split(batch: Any) -> tuple[Any, Any]:
    """A batch's inputs, and its labels or None."""
    inputs, labels = (*batch, None)[:2] if isinstance(batch, tuple | list) else (batch, None)
    if isinstance(inputs, Mapping):
        labels = next((inputs[key] for key in inputs if key in LABEL_NAMES), labels)
        keys = [key for key in inputs if key not in LABEL_NAMES]
        inputs = inputs[keys[0]] if len(keys) == 1 else inputs
    if not hasattr(inputs, "shape"):
        raise InputError(
            "The dataset must yield one array of inputs, or (inputs, labels) pairs. If the model "
            "takes more, such as an attention mask, wrap it in one that derives the rest."
        )
    return as_array(inputs), as_array(labels) if hasattr(labels, "shape") else None


def _keras_batches(dataset: Any, is_one_input: Any) -> Iterable[Any]:
    tf = sys.modules["tensorflow"]
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset repeats for ever. Remove .repeat(), or add .take(n).")
    element = tuple(tf.nest.flatten(dataset.element_spec)[0].shape)
    single = element[:1] != (None,) and is_one_input(element)
    return (dataset.batch(BATCH_SIZE) if single else dataset).as_numpy_iterator()


def batches_of(x: Any, is_one_input: Any) -> Iterator[tuple[np.ndarray, Any]] | None:
    """(inputs, labels or None) for each batch of a dataset, or None if `x` is no dataset."""
    data = sys.modules.get("torch.utils.data")
    if hasattr(x, "element_spec"):
        return map(_split, _keras_batches(x, is_one_input))
    if data and isinstance(x, data.DataLoader):
        unbatched = x.batch_size is None and x.batch_sampler is None
        if unbatched and isinstance(x.dataset, data.TensorDataset):
            return batches_of(x.dataset, is_one_input)
        return map(_split, x)
    if data and isinstance(x, data.Dataset):
        return map(_split, data.DataLoader(x, BATCH_SIZE))
    return None
