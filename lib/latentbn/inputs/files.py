"""Read a network's inputs from arrays, tables and folders of images."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from latentbn.errors import InputError, LatentbnWarning
from latentbn.inputs.arrays import Inputs, Shape, as_inputs
from latentbn.inputs.images import IMAGE_SUFFIXES, read_images
from latentbn.inputs.numpy_files import map_npy, read_npz
from latentbn.inputs.tables import feature_columns, find_column, read_table

_LABEL_NAMES = {"y", "label", "labels", "target", "class", "outcome"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".tab"}


def _from_table(
    path: Path,
    shape: Shape | None,
    columns: Sequence[str] | None,
    ignore: Sequence[str],
    keep: Sequence[str],
    **reading: Any,
) -> Inputs:
    table = read_table(path, **reading)
    named = list(table.columns) != [str(number + 1) for number in range(table.shape[1])]
    if columns and named:  # Match by name, so that a new order of columns is no misread.
        names = [find_column(table, name) for name in columns]
        table, ignore, keep = table[names], (), names
    features = feature_columns(table, exclude=ignore, keep=keep)
    if shape is not None and None not in shape:
        width = math.prod(size or 1 for size in shape)
        labels = [n for n in features if str(n).lower() in _LABEL_NAMES and n not in keep]
        if labels and features.shape[1] - len(labels) <= width:
            message = f"Column {labels[0]!r} looks like a label and is not used as a feature."
            warnings.warn(message, LatentbnWarning, stacklevel=3)
            features = features.drop(columns=labels)
        if features.shape[1] != width:
            raise InputError(
                f"{path} has {features.shape[1]} feature columns, but the model takes {width} "
                f"values, in shape {shape}. Adjust the columns with --ignore or --keep."
            )
    lines = [f"line {line}" for line in features.index]
    return Inputs(features.to_numpy(float), names=lines, columns=list(features) if named else None)


def load_inputs(
    path: str | Path,
    shape: Shape | None = None,
    *,
    scale: float | None = None,
    resize: bool = False,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Inputs:
    """Open `.npy` (mapped, not read), `.npz` or `FILE.npz:KEY`, a CSV, or a folder of images.

    `shape` is that of one model input, and values are multiplied by `scale` as they are read.
    `resize` brings images to `shape`. For a table, `columns` picks and orders the features by
    name, `ignore` leaves some out and `keep` rescues one that looks like an ID or a label.
    The result can stand wherever latentbn takes `x`.
    """
    if scale is not None and not (isinstance(scale, Real) and 0 < scale < math.inf):
        raise InputError(f"The scale must be a positive number, not {scale!r}.")
    source, key = str(path), None
    if ".npz:" in source.lower() and not Path(path).exists():
        path, key = source.rsplit(":", 1)
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in IMAGE_SUFFIXES:
        inputs = read_images(path, shape, resize)
    elif suffix == ".npy":
        inputs = Inputs(map_npy(path))
    elif suffix == ".npz":
        inputs = Inputs(read_npz(path, key))
    elif suffix in _TABLE_SUFFIXES:
        inputs = _from_table(
            path, shape, columns, ignore, keep, decimal=decimal, header=header, encoding=encoding
        )
    else:
        raise InputError(
            f"{path} is not .npy, .npz, .csv or a folder of images; convert it to one of these. "
            "Pickles are never opened, since they can run code."
        )
    return as_inputs(replace(inputs, source=source, scale=scale), shape)
