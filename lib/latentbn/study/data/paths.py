"""Where the bundled files, the downloads and the cache are."""

import os
from pathlib import Path

from platformdirs import user_cache_path

STORED_TABLES = "tidy"  # In a notebook's output folder: the tables that data/results/ keeps.


def bundled(*parts: str) -> Path:
    """Find a path under `notebooks/` or `data/`, in a wheel or in a checkout."""
    package = Path(__file__).resolve().parents[2]
    root = package / "bundled" if (package / "bundled").is_dir() else package.parents[1]
    return root.joinpath(*parts)


def _folder(variable: str, default_name: str) -> Path:
    chosen = os.environ.get(variable)
    return (
        Path(chosen).expanduser().resolve()
        if chosen
        else user_cache_path("latentbn") / default_name
    )


def data_dir() -> Path:
    """The folder of full data sets: `LATENTBN_DATA`, or one in the user's cache folder."""
    return _folder("LATENTBN_DATA", "data")


def cache_dir() -> Path:
    """The folder of intermediate results: `LATENTBN_CACHE`, or one in the user's cache folder."""
    return _folder("LATENTBN_CACHE", "cache")
