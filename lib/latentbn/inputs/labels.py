"""True classes, from wherever users keep them, as the model's class numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import InputError, listed, spelt, warn
from latentbn.inputs.numpy_files import map_npy, open_arrays, split_key
from latentbn.inputs.parts import LABEL_NAMES
from latentbn.inputs.tables import read_table

SHOWN_NAMES = 12


def as_labels(y: Any, n_inputs: int, n_classes: int) -> np.ndarray:
    """Class numbers of shape (N,), from that shape, from (N, 1) or from one-hot rows."""
    labels = _flat(np.asarray(y), n_classes)
    if labels.shape != (n_inputs,) or not np.isin(labels, np.arange(n_classes)).all():
        raise InputError(
            f"Expected {n_inputs} labels from 0 to {n_classes - 1}, or one-hot rows; "
            f"got an array of shape {np.shape(y)} and type {labels.dtype}."
        )
    return labels.astype(np.int64)


def _flat(labels: np.ndarray, n_classes: int) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] in (1, n_classes):
        return labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
    return labels


def read_labels(path: str | Path, n_inputs: int) -> np.ndarray:
    """One label per input: `.npy`, `FILE.npz:KEY`, or a table's only or label column."""
    name, key = split_key(path)
    if name.lower().endswith(".npy"):
        return map_npy(Path(name))
    if name.lower().endswith(".npz"):
        arrays = open_arrays(Path(name))
        usual = [k for k in arrays if k.lower() in LABEL_NAMES or len(arrays) == 1]
        keys = [k for k in arrays if k == key] if key else usual
        if len(keys) != 1:
            raise InputError(f"{name} holds {', '.join(arrays)}. Name the labels as {name}:KEY.")
        return arrays[keys[0]]
    table = read_table(name, header=False)
    if len(table) != n_inputs or table.shape[1] > 1:  # Text labels look like a header.
        table = read_table(name, header=True)
    columns = [c for c in table if table.shape[1] == 1 or c.lower() in LABEL_NAMES]
    if len(columns) != 1:
        raise InputError(f"{name} must have one column, or one that is called 'label'.")
    return table[columns[0]].to_numpy()


def class_numbers(
    labels: Any, predicted: np.ndarray, n_classes: int, names: Sequence[str] | None = None
) -> tuple[np.ndarray, list[str] | None]:
    """Class numbers for the labels, and the classes' names if the labels are names.

    Names that are not given are put in sorted order, as Keras and torchvision number class folders.
    """
    labels = _flat(np.asarray(labels), n_classes)
    if labels.shape != predicted.shape or pd.isna(labels).any():
        raise InputError(
            f"Expected a label for each of the {len(predicted):,} inputs, with none missing; "
            f"got an array of shape {labels.shape}, with {pd.isna(labels).sum():,} missing."
        )
    numeric = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(float)
    whole = labels.dtype.kind == "f" and not (labels % 1).any()
    # macOS spells the accents in folder names another way.
    texts = pd.Series(labels.astype(int) if whole else labels, dtype=str).str.normalize("NFC")
    texts = texts.to_numpy(str)
    if names is not None and set(texts) <= set(names):
        return pd.Index(names).get_indexer(texts), list(names)
    found, numbers = np.unique(texts, return_inverse=True)
    if np.isin(numeric, np.arange(n_classes)).all():
        # Folders called 0 to 11 may have been numbered as text, with 10 before 2.
        fits_better = np.mean(numbers == predicted) > 2 * np.mean(numeric == predicted)
        if not (fits_better and len(found) == n_classes and labels.dtype.kind in "UO"):
            return numeric.astype(np.int64), None
    elif names is not None or len(found) != n_classes:
        known = f"the model has {n_classes} classes"
        known = f"its classes are {listed(names, SHOWN_NAMES)}" if names else known
        raise InputError(
            f"The labels are {listed(found, SHOWN_NAMES)}, but {known}. Give class numbers "
            f"from 0 to {n_classes - 1} with {spelt('labels=')}."
        )
    elif np.isfinite(numeric).all():
        found, numbers = np.unique(numeric, return_inverse=True)
        found = np.array([f"{value:g}" for value in found])
    order = listed(found, SHOWN_NAMES)
    warn(f"The labels are taken as classes 0 to {n_classes - 1} in this order: {order}.")
    return numbers, found.tolist()
