"""Where the bundled files and the full data sets are, and downloading those that are missing."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch

from latentbn.atomic import scratch_path
from latentbn.cache import cache_dir as cache_dir, user_folder
from latentbn.errors import InputError
from latentbn.progress import progress

RESULTS_FILE = "results.json"
STORED_TABLES = "tidy"  # In a notebook's output folder: the tables that data/results/ keeps.
TIMEOUT_SECONDS, RETRIES = 30, 2
pooch.get_logger().setLevel(logging.WARNING)  # It would print paths into the notebooks.


def bundled(*parts: str) -> Path:
    """Find a path under `notebooks/` or `data/`, in a wheel or in a checkout."""
    package = Path(__file__).resolve().parents[1]
    root = package / "bundled" if (package / "bundled").is_dir() else package.parents[1]
    return root.joinpath(*parts)


def data_dir() -> Path:
    """The folder of full data sets: `LATENTBN_DATA`, or one in the user's cache folder."""
    return user_folder("LATENTBN_DATA", "data")


@dataclass(frozen=True)
class Source:
    """A public file: its name in the data folder, its address and its SHA-256.

    Where that is None, the caller checks what the file holds.
    """

    name: str
    url: str
    sha256: str | None


def fetch(source: Source, recheck: bool = False) -> Path:
    """Return the file's place in the data folder, downloading it if it is not there.

    A file that is there already is taken as it is, unless `recheck` asks for its checksum too.
    """
    target = data_dir() / source.name
    remedy = f"Download {source.url} yourself and save it as {target}."
    if target.exists():
        if recheck and pooch.file_hash(str(target)) != source.sha256:
            raise InputError(f"{target} has the wrong checksum. {remedy}")
        return target
    bar: Any = progress(None, source.name, total=1)
    bar.unit, bar.unit_scale = "B", True
    downloader = pooch.HTTPDownloader(progressbar=bar, timeout=TIMEOUT_SECONDS)
    store = pooch.Pooch(
        target.parent, "", {source.name: source.sha256}, {source.name: source.url}, RETRIES
    )
    try:
        store.fetch(source.name, downloader=downloader)
    except OSError as error:  # first, since some of requests' errors are ValueErrors too
        raise InputError(f"Could not download {source.name} ({error}). {remedy}") from error
    except ValueError as error:
        raise InputError(
            f"The download of {source.name} has the wrong checksum, and was not kept. {remedy}"
        ) from error
    with scratch_path(target) as usual:  # pooch leaves the mode of a temporary file.
        usual.touch()
        shutil.copymode(usual, target)
    return target
