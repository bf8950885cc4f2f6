"""An analysis's folder: its manifest, and replacing it without touching a file of the user's."""

import hashlib
import json
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from latentbn.atomic import clear_leftovers, scratch_path
from latentbn.errors import InputError, LaterFormatError, spelt
from latentbn.storage import FORMAT_VERSION, HEADER, require_format

MANIFEST = "analysis.json"
ABSTRACTION, MONITOR, REPORT = "abstraction.npz", "monitor.npz", "report.html"
DECISION_NETWORK = "decision_network.npz"
ARCHIVES = (ABSTRACTION, MONITOR, DECISION_NETWORK)
TABLES = ("importance.csv", "sensitivity.csv", "pairwise.csv", "class_importance.csv")
FILES = (*ARCHIVES, REPORT, *TABLES, MANIFEST)


def checksum(path: Path) -> str | None:
    """A file's SHA-256, or None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Manifest:
    """docs/saved-files.md describes each entry."""

    model: str | None
    reading: dict[str, Any]
    columns: list[str] | None
    form: str = "a Keras model"
    class_names: list[str] | None = None
    calibration: dict[str, Any] = field(default_factory=dict)
    checksums: dict[str, str | None] = field(default_factory=dict)
    version: int = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": "latentbn.analysis"} | asdict(self), indent=1)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder} has no {MANIFEST}. Give the folder that analyze wrote.")
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            require_format(path, stored, "analysis")
            if stored["version"] == 1:
                reading = {name: stored[name] for name in ("scale", "resize")}
                manifest = cls(stored["model"], reading, stored["columns"], version=1)
            else:
                manifest = cls(**{name: stored[name] for name in cls.__annotations__})
            # Only the folder's own files are ever opened or replaced.
            names = [
                manifest.model or MANIFEST,
                *manifest.checksums.keys(),
                *manifest.reading.keys(),
            ]
            if any(Path(name).name != name for name in names):
                raise KeyError("a path in place of a name")
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError, UnicodeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Run analyze again.") from error
        return manifest

    def foreign(self, folder: Path) -> list[str]:
        """The files that `check` needs and that are missing, changed or from another analysis."""
        needed = [name for name in self.checksums if name.endswith(".npz") or name == self.model]
        return [name for name in needed if checksum(folder / name) != self.checksums[name]]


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
    except LaterFormatError:
        raise
    except InputError:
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
        raise InputError(f"{spelt('out')} {folder} is a file. Give a folder.")
    own = own_files(folder)
    if others := [name for name in FILES if name not in own and _is_taken(folder / name)]:
        raise InputError(
            f"{folder / others[0]} exists and is no part of an analysis, or was edited since. "
            f"Move it away, or choose another {spelt('out=')}."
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
