"""Read `.npy` and `.npz` files, never unpickling."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from latentbn.errors import InputError

MAX_NPZ_BYTES = 16 << 30
_INPUT_KEYS = {"x", "inputs", "images", "data", "features"}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # A damaged header or archive can raise nearly anything.
        raise InputError(
            f"Could not read {path} ({error}). If it is cut short or damaged, copy it again."
        ) from error


def _refuse_objects(path: Path, file: IO[bytes]) -> None:
    """Tell by its header whether an array holds a pickle. A file of another kind passes."""
    if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        return
    read_header = npy.read_array_header_1_0 if file.read(2)[0] == 1 else npy.read_array_header_2_0
    if read_header(file)[2].hasobject:
        raise InputError(
            f"{path} holds a pickle or an object array, which can run code. It was not opened. "
            "Save a numeric array with numpy.save."
        )


def open_arrays(path: Path, keys: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file, or those in `keys`. Never unpickles."""
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        members = zipfile.ZipFile(file)
        if sum(member.file_size for member in members.infolist()) > MAX_NPZ_BYTES:
            raise InputError(
                f"{path} unpacks to over {MAX_NPZ_BYTES >> 30} GB. Save the inputs as .npy, "
                "which is read in pieces."
            )
        keys = archive.files if keys is None else keys
        for name in {f"{key}.npy" for key in keys} & set(members.namelist()):
            _refuse_objects(path, members.open(name))
        return {key: archive[key] for key in keys}


def split_key(path: str | Path) -> tuple[str, str | None]:
    """The file and the key in `FILE.npz:KEY`. A file that really has such a name has no key."""
    if ".npz:" not in str(path).lower() or Path(path).exists():
        return str(path), None
    file, _, key = str(path).rpartition(":")
    return file, key


def npz_keys(path: Path) -> list[str]:
    """The names of the arrays, none of which is read."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def read_npz(path: Path, key: str | None) -> np.ndarray:
    """The array called `key`, or the one that must be the inputs."""
    keys = npz_keys(path)
    usual = [name for name in keys if name.lower() in _INPUT_KEYS]
    unlabelled = [name for name in keys if not name.lower().startswith(("y", "label", "target"))]
    candidates = [name for name in keys if name == key] if key else usual or unlabelled
    if len(candidates) != 1:
        raise InputError(
            f"{path} holds the arrays {', '.join(keys) or '(none)'}. "
            f"Name the inputs after the file, as in {path.name}:{(keys or ['x'])[0]}"
        )
    return open_arrays(path, candidates)[candidates[0]]


def map_npy(path: Path) -> np.ndarray:
    """The file's array, mapped and not read."""
    with _reading(path), path.open("rb") as file:
        _refuse_objects(path, file)
        return npy.open_memmap(path, mode="r")
