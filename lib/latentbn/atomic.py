"""Replace files and folders whole: a reader sees the old or the new, and no input is lost."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from latentbn.errors import InputError, WriteError

_PARTIAL = re.compile(r"\.partial-(?:(?P<process>\d+)-)?(?:[0-9a-f]{32}|\w{8})(?:\..*)?")


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@contextmanager
def scratch_path(target: Path, suffix: str = "") -> Iterator[Path]:
    """Yield a free hidden name beside `target`, and remove whatever has that name afterwards."""
    partial = target.with_name(f".partial-{os.getpid()}-{uuid.uuid4().hex}{suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
    except OSError as error:
        if isinstance(error, InputError):
            raise
        remedy = (
            "If it is open in another program, close it"
            if isinstance(error, PermissionError)
            else "Free some space"
        )
        failed = error.filename2 or target  # The first is where a file was being moved to.
        raise WriteError(
            f"Cannot write {failed}: {error.strerror or error}. {remedy}, or choose another place."
        ) from error
    finally:
        _remove(partial)


@contextmanager
def atomic_path(target: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the target's suffix; it replaces the target on success."""
    with scratch_path(Path(target).absolute(), Path(target).suffix) as partial:
        yield partial
        partial.replace(target)


def write_text(target: str | Path, text: str) -> None:
    """Replace a file by `text`, in UTF-8."""
    with atomic_path(target) as partial:
        partial.write_text(text, encoding="utf-8")


def clear_leftovers(folder: Path) -> None:
    """Remove the scratch files that a killed run left in `folder`."""
    for path in folder.glob(".partial-*"):
        named = _PARTIAL.fullmatch(path.name)
        if named and not (named["process"] and psutil.pid_exists(int(named["process"]))):
            _remove(path)


def require_output_file(option: str, target: Path | None, inputs: Iterable[str | Path]) -> None:
    """Refuse an output that is no regular file, or that is one of `inputs`."""
    if target is None or not target.exists():
        return
    if not target.is_file():
        raise InputError(f"{option} {target} is not a regular file. Give a file name.")
    for source in map(Path, inputs):
        if source.exists() and target.samefile(source):
            raise InputError(
                f"{option} {target} would overwrite the input {source}. Give another file name."
            )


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
