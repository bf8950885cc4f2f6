"""The files that we write: zip archives of JSON and plain arrays, with no pickle; and CSV."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from latentbn.atomic import atomic_path
from latentbn.errors import InputError, LaterFormatError
from latentbn.inputs.numpy_files import open_arrays

FORMAT_VERSION = 2
HEADER = "header.json"
Arrays = dict[str, np.ndarray]
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_archive(
    path: str | Path, kind: str, header: dict[str, Any], arrays: Arrays, compressed: bool = True
) -> None:
    """Write atomically."""
    header = {"format": f"latentbn.{kind}", "version": FORMAT_VERSION, **header}
    text = json.dumps(header, indent=1, default=lambda value: np.asarray(value).tolist())
    with atomic_path(path) as partial:
        with partial.open("wb") as file:
            (np.savez_compressed if compressed else np.savez)(file, allow_pickle=False, **arrays)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(HEADER, text)


def require_format(path: str | Path, header: dict[str, Any], kind: str) -> None:
    """Refuse a file of another kind, or from a later release."""
    if header["format"] != f"latentbn.{kind}":
        raise InputError(f"{path} holds a {header['format']}, not a latentbn.{kind}.")
    if header["version"] > FORMAT_VERSION:
        raise LaterFormatError(
            f"{path} has format version {header['version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade latentbn."
        )


@contextmanager
def read_archive(
    path: str | Path, kind: str, arrays: Arrays | None = None
) -> Iterator[tuple[Any, Arrays]]:
    """Yield the header and arrays. An entry that the caller misses is reported as damage."""
    arrays = arrays or open_arrays(Path(path))
    try:
        header = json.loads(bytes(arrays.pop(HEADER)))
        require_format(path, header, kind)
        yield header, arrays
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a whole saved {kind} ({error!r}). Save it again."
        ) from error


def csv_text(frame: pd.DataFrame, index: bool = False) -> str:
    """The frame as CSV. Text that would be a formula gets a leading apostrophe; numbers do not."""
    frame = frame.reset_index(allow_duplicates=True) if index else frame
    safe = frame.rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if not is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_as_text))
    return safe.to_csv(index=False, lineterminator="\n")


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    value = value.replace("\r", " ")  # left unquoted, it would start a new row
    return "'" + value if value.lstrip().startswith(_FORMULA_STARTS) else value
