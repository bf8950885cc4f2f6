"""Where the bundled files, the downloads and the cache are."""

from pathlib import Path

from latentbn.cache import cache_dir as cache_dir
from latentbn.cache import user_folder

RESULTS_FILE = "results.json"
STORED_TABLES = "tidy"  # In a notebook's output folder: the tables that data/results/ keeps.


def bundled(*parts: str) -> Path:
    """Find a path under `notebooks/` or `data/`, in a wheel or in a checkout."""
    package = Path(__file__).resolve().parents[2]
    root = package / "bundled" if (package / "bundled").is_dir() else package.parents[1]
    return root.joinpath(*parts)


def data_dir() -> Path:
    """The folder of full data sets: `LATENTBN_DATA`, or one in the user's cache folder."""
    return user_folder("LATENTBN_DATA", "data")
