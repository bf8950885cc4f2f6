"""Read `.npy` and `.npz` files, never unpickling."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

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
        if "pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                f"{path} holds a pickle or an object array, which can run code, or is no NumPy "
                "file. It was not opened. Save a numeric array with numpy.save."
            ) from error
        raise InputError(
            f"Could not read {path} ({error}). If it is cut short or damaged, copy it again."
        ) from error


def open_arrays(path: Path, keys: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file, or those in `keys`. Never unpickles."""
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_NPZ_BYTES:
            raise InputError(
                f"{path} unpacks to over {MAX_NPZ_BYTES >> 30} GB. Save the inputs as .npy, "
                "which is read in pieces."
            )
        return {key: archive[key] for key in (archive.files if keys is None else keys)}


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
    with _reading(path):
        return np.lib.format.open_memmap(path, mode="r")
