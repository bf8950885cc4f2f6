"""Read a network's inputs from arrays, tables and folders of images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from latentbn.errors import InputError, warn
from latentbn.inputs.arrays import Inputs, PerChannel, Shape, as_inputs
from latentbn.inputs.images import IMAGE_SUFFIXES, has_channels_first, printable, read_images
from latentbn.inputs.numpy_files import map_npy, npz_keys, open_arrays, read_npz, split_key
from latentbn.inputs.parts import LABEL_NAMES, Packed, Slots
from latentbn.inputs.tables import read_table
from latentbn.inputs.tables.cells import feature_columns, find_column

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".tab"}


def _without_gaps(table: pd.DataFrame, kept: Sequence[str]) -> pd.DataFrame:
    """The table with its numeric gaps filled, so that its columns can be judged."""
    numeric = table.select_dtypes("number").replace([np.inf, -np.inf], np.nan).ffill().bfill()
    return table.assign(**numeric.fillna(dict.fromkeys(kept, 0)))


def _from_table(
    table: pd.DataFrame,
    path: Path,
    shape: Shape | None,
    columns: Sequence[str] | None,
    ignore: Sequence[str],
    keep: Sequence[str],
    keep_gaps: bool,
) -> Inputs:
    whole = table
    named = list(table.columns) != [str(number + 1) for number in range(table.shape[1])]
    if columns and named:  # Match by name, so that a new order of columns is no misread.
        names = [find_column(table, name) for name in columns]
        table, ignore, keep = table[names], (), names
    elif columns:  # Names from a table with a header mean nothing here.
        ignore, keep = ([name for name in names if name in table] for names in (ignore, keep))
    judged = _without_gaps(table, keep) if keep_gaps else table
    features = table[feature_columns(judged, exclude=ignore, keep=keep).columns]
    if shape is not None and None not in shape:
        width = math.prod(size or 1 for size in shape)
        labels = [n for n in features if str(n).lower() in LABEL_NAMES and n not in keep]
        if labels and features.shape[1] - len(labels) <= width:
            warn(f"Column {labels[0]!r} looks like a label and is not used as a feature.")
            features = features.drop(columns=labels)
        if features.shape[1] != width:
            raise InputError(
                f"{path} has {features.shape[1]} feature columns, but the model takes {width}, in "
                f"shape {shape}. Adjust them with `ignore=` or `keep=`."
            )
    labels = [name for name in whole if name.lower() in LABEL_NAMES and name not in features]
    doubtful = [name for name in features if name.lower() in LABEL_NAMES and name not in keep]
    return Inputs(
        features.to_numpy(float),
        names=[f"line {line}" for line in features.index],
        columns=list(features) if named else None,
        stored_labels=whole[labels[0]].to_numpy() if len(labels) == 1 else None,
        label_columns=doubtful if shape is None else (),
    )


def _from_images(path: Path, shape: Shape | None, resize: bool) -> Inputs:
    """Image files have their channels last, and are turned for a model that takes them first."""
    if shape and has_channels_first(shape):
        inputs = _from_images(path, (*shape[1:], shape[0]), resize)
        return replace(inputs, stored=np.moveaxis(inputs.stored, -1, 1))
    inputs = read_images(path, shape, resize)
    folders = [name.rpartition("/")[0].partition("/")[0] for name in inputs.names or []]
    labels = np.array(folders) if all(folders) else None
    return replace(inputs, stored_labels=labels, from_images=shape is None)


def other_reading(inputs: Inputs, channels_first: bool) -> Inputs | None:
    """The likelier reading of a file that was opened with no shape to go by, if there is one."""
    if inputs.from_images and channels_first:
        return replace(inputs, stored=np.moveaxis(inputs.stored, -1, 1), from_images=False)
    is_label = np.isin(inputs.columns or (), inputs.label_columns)
    if not is_label.any() or is_label.all():
        return None
    return replace(
        inputs,
        stored=inputs.stored[:, ~is_label],
        columns=np.array(inputs.columns)[~is_label].tolist(),
        stored_labels=inputs.stored[:, is_label.argmax()] if is_label.sum() == 1 else None,
        label_columns=(),
    )


def _part_names(keys: Sequence[str], shape: Shape | None, slots: Slots) -> list[str]:
    """The arrays of an `.npz` that are the parts of one set of inputs, if it has several."""
    wanted = [part.name for part in shape.parts] if isinstance(shape, Packed) else slots.names
    names = [key for key in keys if key.lower() not in LABEL_NAMES - {*wanted[: slots.required]}]
    masked = shape is None and any("mask" in name.lower() for name in names)
    is_known = len(set(names) & set(wanted)) > 1 or (masked and not slots.names)
    return names if is_known or len(names) == slots.required else []


def _from_npz(path: Path, key: str | None, shape: Shape | None, slots: Slots) -> Inputs:
    """The labels of `x_test` are `y_test`, and those of unnamed inputs have a label's name."""
    parts = [] if key else _part_names(npz_keys(path), shape, slots)
    given = open_arrays(path, parts) if len(parts) > 1 else None
    inputs = Inputs(read_npz(path, key)) if given is None else as_inputs(given, shape, None, slots)
    names = {"y" + key[1:].lower()} if key and key[0] in "xX" else set() if key else LABEL_NAMES
    labels = [name for name in npz_keys(path) if name.lower() in names and name not in parts[1:]]
    try:
        found = open_arrays(path, labels)[labels[0]] if len(labels) == 1 else None
    except InputError:  # Labels are a bonus, and object arrays stay unopened.
        found = None
    fits = found is not None and found.shape[:1] == inputs.stored.shape[:1]
    return replace(inputs, stored_labels=found if fits else None)


def require_scaling(scale: PerChannel, offset: PerChannel) -> None:
    """Refuse a scale or an offset that is not one finite number, or several."""
    for what, value, least in (("scale, above 0,", scale, 0), ("offset", offset, -math.inf)):
        numbers = np.ravel(1 if value is None else value)
        usable = numbers.dtype.kind in "iuf" and numbers.size and np.isfinite(numbers).all()
        if not usable or numbers.min() <= least:
            raise InputError(f"The {what} must be a number or one per channel, not {value!r}.")


def load_inputs(
    path: str | Path,
    shape: Shape | None = None,
    *,
    scale: PerChannel = None,
    offset: PerChannel = None,
    resize: bool = False,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    keep_gaps: bool = False,
    slots: Slots | None = None,
) -> Inputs:
    r"""Open a file or a folder of inputs. Large ones are read in pieces, as they are needed.

    Parameters
    ----------
    path
        `.npy`, `.npz`, `FILE.npz:KEY`, a CSV, or a folder of PNG or JPEG files.
    shape
        The shape of one input of the model.
    scale
        A factor for the values: one number, or one per channel.
    offset
        What is added after that: one number, or one per channel.
    resize
        Bring images to `shape`.
    columns
        For a table: the names of the feature columns, in the model's order.
    ignore
        Columns to leave out.
    keep
        Columns to use though they look like IDs or labels.
    decimal
        A table's decimal mark, "." or ",". None detects it.
    header
        Whether a table's first row holds names. None detects it.
    encoding
        That of a table's text. None detects it.
    keep_gaps
        Let a table's empty cells become NaN, which `incomplete()` finds.
    slots
        The model's arguments, which tell the parts in an `.npz`. `analyze` and `check` pass them.

    Returns
    -------
    Inputs
        They can stand wherever latentbn takes `x`. `take(slice(None))` gives the whole array.

    Examples
    --------
    >>> import latentbn as lb
    >>> _ = Path("rows.csv").write_bytes(b"height;weight\n1,5;60\n1,75;80\n")
    >>> lb.load_inputs("rows.csv").take(slice(None)).tolist()
    [[1.5, 60.0], [1.75, 80.0]]
    """
    scale = float(scale) if isinstance(scale, Real) else scale
    require_scaling(scale, offset)
    source, (path, key) = printable(path), split_key(path)
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in IMAGE_SUFFIXES:
        inputs = _from_images(path, shape, resize)
    elif suffix == ".npy":
        inputs = Inputs(map_npy(path))
    elif suffix == ".npz":
        inputs = _from_npz(path, key, shape, slots or Slots())
    elif suffix in _TABLE_SUFFIXES:
        table = read_table(path, decimal=decimal, header=header, encoding=encoding)
        inputs = _from_table(table, path, shape, columns, ignore, keep, keep_gaps)
    else:
        raise InputError(
            f"{path} is not .npy, .npz, .csv or a folder of images; convert it to one of these. "
            "Pickles are never opened, since they can run code."
        )
    return as_inputs(replace(inputs, source=source, scale=scale, offset=offset), shape, None, slots)
