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
from latentbn.inputs.tables.reader import read_lines

SHOWN_NAMES = 12
ABSENT = -1  # the number of a label that has not arrived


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
        if labels.shape[1] == 1:
            return labels[:, 0]
        blank = pd.isna(labels).any(axis=1) | (labels == labels[:, :1]).all(axis=1)
        return np.where(blank, ABSENT, labels.argmax(axis=1))
    return labels


def _with_empty_lines(path: Path, n_inputs: int) -> np.ndarray | None:
    """A column in which an empty line stands for a label. None if the labels are all there."""
    cells = [line.strip().strip('"') for line in read_lines(path)]
    named, spare = cells[0].lower() in LABEL_NAMES, len(cells) - n_inputs
    if "" not in cells or len(cells) - cells.count("") - named >= n_inputs:
        return None
    if spare < named or (spare and not named) or any(cells[n_inputs + named :]):
        raise InputError(
            f"{path} has {len(cells):,} lines for {n_inputs:,} inputs, and some are empty. Give it "
            "the header 'label', then one line per input."
        )
    labels = np.array(cells[named : n_inputs + named])
    numbers = pd.to_numeric(labels, errors="coerce")
    return numbers if np.array_equal(np.isnan(numbers), labels == "") else labels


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
    if table.shape[1] == 1 and (by_line := _with_empty_lines(Path(name), n_inputs)) is not None:
        return by_line
    if len(table) != n_inputs or table.shape[1] > 1:  # Text labels look like a header.
        table = read_table(name, header=True)
    columns = [c for c in table if table.shape[1] == 1 or c.lower() in LABEL_NAMES]
    if len(columns) != 1:
        raise InputError(f"{name} must have one column, or one that is called 'label'.")
    return table[columns[0]].to_numpy()


def _absent(
    labels: np.ndarray, n_classes: int, names: Sequence[str] | None, numbered: bool
) -> np.ndarray:
    """Which labels are empty, NaN or -1, unless that is a class, as in -1 and 1 for two classes."""
    texts = pd.Series(labels, dtype=object).map(str).str.strip().str.removesuffix(".0")
    marks = {"", "nan", "NaN", str(ABSENT)} - set(names or ())
    from_minus_one = ["-1", "1"] if n_classes == 2 else map(str, range(-1, n_classes - 1))
    if not (numbered or names) and set(texts) - {"", "nan"} == set(from_minus_one):
        marks.discard(str(ABSENT))
    return pd.isna(labels) | texts.isin(marks).to_numpy()


def class_numbers(
    labels: Any,
    predicted: np.ndarray,
    n_classes: int,
    names: Sequence[str] | None = None,
    numbered: bool = False,
) -> tuple[np.ndarray, list[str] | None]:
    """Class numbers for the labels, and the classes' names if the labels are names.

    Names that are not given are put in sorted order, as Keras and torchvision number class folders.
    A label that has not arrived gets `ABSENT`. `numbered` says that the classes count from 0.
    """
    labels = _flat(np.asarray(labels), n_classes)
    if labels.shape != predicted.shape:
        raise InputError(
            f"Expected a label for each of the {len(predicted):,} inputs, with -1 where none has "
            f"arrived; got an array of shape {labels.shape}."
        )
    numbers, known = np.full(len(labels), ABSENT), ~_absent(labels, n_classes, names, numbered)
    numbers[known], found = _numbered(labels[known], predicted[known], n_classes, names)
    return numbers, found


def label_numbers(labels: Any, n_inputs: int, n_classes: int) -> np.ndarray:
    """As `as_labels`, but a label may be -1, NaN or empty, and is then `ABSENT`."""
    given = _flat(np.asarray(labels), n_classes)
    if given.shape != (n_inputs,):
        return as_labels(labels, n_inputs, n_classes)  # which names the fault
    absent = _absent(given, n_classes, None, numbered=True)
    numbers = pd.to_numeric(pd.Series(given, dtype=object).mask(absent, 0), errors="coerce")
    return np.where(absent, ABSENT, as_labels(numbers.astype(float), n_inputs, n_classes))


def _numbered(
    labels: np.ndarray, predicted: np.ndarray, n_classes: int, names: Sequence[str] | None
) -> tuple[np.ndarray, list[str] | None]:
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
        fits_better = np.sum(numbers == predicted) > 2 * np.sum(numeric == predicted)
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
