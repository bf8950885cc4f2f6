"""Write files so that a reader sees the old content or the new, and no input is overwritten."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from latentbn.errors import InputError

_PARTIAL = re.compile(r"\.partial-(?:(?P<process>\d+)-)?(?:[0-9a-f]{32}|\w{8})(?:\..*)?")


class WriteError(InputError, OSError):
    """A file could not be written."""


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
        raise WriteError(
            f"Cannot write {target}: {error.strerror or error}. Free some space, or choose "
            "another place."
        ) from error
    finally:
        _remove(partial)


@contextmanager
def atomic_path(target: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the target's suffix; it replaces the target on success."""
    with scratch_path(Path(target).absolute(), Path(target).suffix) as partial:
        yield partial
        partial.replace(target)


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
