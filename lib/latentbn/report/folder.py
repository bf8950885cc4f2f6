"""Replace an analysis in its folder without ever touching a file of the user's."""

import json
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from latentbn.atomic import clear_leftovers, scratch_path
from latentbn.errors import InputError
from latentbn.report.manifest import MANIFEST, Manifest, checksum
from latentbn.storage import HEADER

ABSTRACTION, MONITOR, REPORT = "abstraction.npz", "monitor.npz", "report.html"
DECISION_NETWORK = "decision_network.npz"
ARCHIVES = (ABSTRACTION, MONITOR, DECISION_NETWORK)
TABLES = ("importance.csv", "sensitivity.csv", "pairwise.csv", "class_importance.csv")
FILES = (*ARCHIVES, REPORT, *TABLES, MANIFEST)


def _from_archive(path: Path, key: str, member: str | None = None) -> Any:
    """An entry of the JSON in an archive's member or comment; None if it cannot be read."""
    unreadable = OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile
    with suppress(*unreadable), zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(member) if member else archive.comment)[key]
    return None


def _mark(path: Path) -> dict[str, str | None] | None:
    """The checksums that `commit` left in an archive's comment, if it was there."""
    return _from_archive(path, "checksums")


def _archive_version(path: Path) -> int | None:
    return _from_archive(path, "version", HEADER)


def _looks_written_by_us(path: Path) -> bool:
    if path.suffix == ".npz":  # One that `Abstraction.save` wrote for the user has no mark.
        return (
            _mark(path) is not None or _archive_version(path) == 1 or not zipfile.is_zipfile(path)
        )
    content = path.read_bytes()
    if path.name == MANIFEST:
        with suppress(ValueError):
            json.loads(content)
            return b"latentbn" in content or len(content.strip()) <= 4 or b'"version"' in content
        return True
    return content.startswith(b"layer,component,") or b"<small>Made by latentbn" in content


def own_files(folder: Path) -> set[str]:
    """The files in `folder` that an analysis wrote.

    In a whole analysis they are those that still have their checksums. In one that is damaged,
    half replaced or of format 1, they are known by their content.
    """
    try:
        manifest = Manifest.read(folder)
    except InputError as error:
        if "Upgrade latentbn" in str(error):
            raise
        manifest = None
    marks = [mark for name in ARCHIVES if (mark := _mark(folder / name)) is not None]
    listed = [
        item for mark in [*marks, manifest.checksums if manifest else {}] for item in mark.items()
    ]
    own = {
        name for name, sha in listed if Path(name).name == name and sha == checksum(folder / name)
    }
    if manifest and manifest.checksums and not manifest.foreign(folder):
        return own | {MANIFEST}
    was_version_1 = (folder / MANIFEST).exists() and _archive_version(folder / MONITOR) == 1
    if manifest or marks or was_version_1:
        own |= {n for n in FILES if (folder / n).is_file() and _looks_written_by_us(folder / n)}
    return own


def _is_taken(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def require_free(folder: Path) -> set[str]:
    """Refuse a folder where an analysis would overwrite anything else. Return its `own_files`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file. Give a folder.")
    own = own_files(folder)
    if others := [name for name in FILES if name not in own and _is_taken(folder / name)]:
        raise InputError(
            f"{folder / others[0]} exists and is no part of an analysis, or was edited since. "
            "Move it away, or choose another --out."
        )
    return own


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty scratch folder inside `folder`, for `commit` to take its files from."""
    require_free(folder)
    existed = folder.exists()
    clear_leftovers(folder)
    try:
        with scratch_path(folder / MANIFEST) as scratch:
            scratch.mkdir()
            yield scratch
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()  # only if it is still empty


def commit(scratch: Path, folder: Path, manifest: Manifest) -> None:
    """Move the files in. Until the manifest follows, last, its checksums refuse the mixture."""
    own, model = require_free(folder), manifest.model
    if model and model not in own and _is_taken(folder / model):  # The user's model has that name.
        copy = scratch / model
        model = copy.rename(copy.with_stem(f"model-{uuid.uuid4().hex[:8]}")).name
    others = sorted(path.name for path in scratch.iterdir() if path.name not in ARCHIVES)
    checksums = {name: checksum(scratch / name) for name in others}
    for name in ARCHIVES:
        # Should we be stopped half-way, this tells the next run which files are ours.
        with zipfile.ZipFile(scratch / name, "a") as archive:
            archive.comment = json.dumps({"id": uuid.uuid4().hex, "checksums": checksums}).encode()
    checksums |= {name: checksum(scratch / name) for name in ARCHIVES}
    replace(manifest, model=model, checksums=checksums).write(scratch)
    for name in (*ARCHIVES, *others):
        (scratch / name).replace(folder / name)
    for name in own - {MANIFEST, *checksums}:
        (folder / name).unlink()
    (scratch / MANIFEST).replace(folder / MANIFEST)
