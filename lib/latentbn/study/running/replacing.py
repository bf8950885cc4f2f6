"""Replace a folder of results as a whole, and keep whatever else its owner put there."""

import os
import shutil
from pathlib import Path


def _earlier(folder: Path) -> Path:
    # Not a scratch name: for a moment this is the only copy, so nothing may clear it up.
    return folder.with_name(f".earlier-{folder.name}")


def _move_missing(source: Path, target: Path) -> None:
    for path in list(source.iterdir()):
        if not os.path.lexists(target / path.name):
            path.rename(target / path.name)
        elif path.is_dir() and not path.is_symlink() and (target / path.name).is_dir():
            _move_missing(path, target / path.name)


def settle(folder: Path) -> None:
    """Finish a replacement of `folder`, or undo one that was stopped half-way."""
    earlier = _earlier(folder)
    if earlier.exists() and folder.exists():
        _move_missing(earlier, folder)
        shutil.rmtree(earlier)
    elif earlier.exists():
        earlier.rename(folder)


def replace_folder(folder: Path, new: Path) -> None:
    """Put `new` in the place of `folder`. Files that only `folder` has are kept."""
    try:
        if folder.exists():
            folder.rename(_earlier(folder))
        new.rename(folder)
    finally:
        settle(folder)
