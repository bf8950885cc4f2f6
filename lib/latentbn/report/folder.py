"""An analysis's folder: its manifest, and replacing it without touching a file of the user's."""

import hashlib
import json
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from latentbn.atomic import atomic_path, clear_leftovers, scratch_path, write_text
from latentbn.errors import InputError, LaterFormatError, WriteError, spelt, warn
from latentbn.storage import FORMAT_VERSION, HEADER, require_format

MANIFEST = "analysis.json"
ABSTRACTION, MONITOR, REPORT = "abstraction.npz", "monitor.npz", "report.html"
DECISION_NETWORK = "decision_network.npz"
EARLIER = "earlier"
_NUMBERS, _NAMES = int | float | list, str | list
_OPTION_TYPES: dict[str, Any] = {
    "scale": _NUMBERS, "offset": _NUMBERS, "resize": int, "ignore": _NAMES, "keep": _NAMES,
    "decimal": str, "header": int, "encoding": str,
}  # fmt: skip
ARCHIVES = (ABSTRACTION, MONITOR, DECISION_NETWORK)
TABLES = (
    "importance.csv",
    "sensitivity.csv",
    "sensitivity_floor.csv",
    "pairwise.csv",
    "class_importance.csv",
    "shortcuts.csv",
)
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
        write_text(folder / MANIFEST, text + "\n")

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
            manifest._require_types()
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError, UnicodeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Run analyze again.") from error
        return manifest

    def _require_types(self) -> None:
        texts = [self.columns or [], self.class_names or [], [self.form, self.model or ""]]
        fine = {
            "names": all(type(it) is list and all(type(one) is str for one in it) for it in texts),
            "reading": all(
                isinstance(value, _OPTION_TYPES[name] | None)
                for name, value in self.reading.items()
            ),
            "calibration": isinstance(self.calibration, dict),
            "checksums": self.version == 1
            or {ABSTRACTION, MONITOR, self.model or MONITOR} <= self.checksums.keys(),
        }
        if wrong := [name for name, is_fine in fine.items() if not is_fine]:
            raise TypeError(f"wrong {wrong[0]}")

    def needed(self) -> list[str]:
        """The files that `check` reads."""
        names = (ABSTRACTION, MONITOR, self.model) if self.version == 1 else self.checksums
        return [name for name in names if name and (name.endswith(".npz") or name == self.model)]

    def foreign(self, folder: Path) -> list[str]:
        """The files that `check` needs and that are missing, changed or from another analysis."""
        if self.version == 1:  # It has no checksums, but any later analysis has marked its files.
            return [name for name in ARCHIVES if _mark(folder / name) is not None]
        return [name for name in self.needed() if checksum(folder / name) != self.checksums[name]]


@contextmanager
def snapshot(folder: Path) -> Iterator[tuple[Manifest, Path]]:
    """Yield the manifest, and a private copy of the files that it needs.

    Each file is read once, and the copy is what is verified, so `analyze` may run meanwhile.
    """
    manifest = Manifest.read(folder)
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for needed in manifest.needed():
            with suppress(FileNotFoundError, IsADirectoryError):
                shutil.copyfile(folder / needed, copy / needed)
        try:
            if foreign := manifest.foreign(copy):
                raise InputError(
                    f"{folder / foreign[0]} is missing, damaged or from another analysis than the "
                    "rest of the folder. Run analyze again, or wait if it is running."
                )
            yield manifest, copy
        except InputError as error:
            error.args = (str(error).replace(name, str(folder)),)
            raise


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


def _is_version_1(folder: Path) -> bool:
    with suppress(InputError):
        return Manifest.read(folder).version == 1
    return (folder / MANIFEST).exists() and _archive_version(folder / MONITOR) == 1


def _keep_unverified(folder: Path, own: set[str]) -> None:
    """Format 1 has no checksums to tell whether its report and tables were edited."""
    for name in own & {REPORT, *TABLES}:
        if not _is_taken(kept := folder / EARLIER / name):
            with atomic_path(kept) as partial:
                shutil.copyfile(folder / name, partial)
    warn(f"The earlier report and tables may hold edits, and are kept in {folder / EARLIER}.")


def own_files(folder: Path) -> set[str]:
    """The files in `folder` that an analysis wrote.

    They are those that still have their checksums. In a folder that is damaged or half replaced,
    the files that nobody edits are known by their content, and in one of format 1 all are.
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
    if manifest or marks or _is_version_1(folder):
        names = FILES if _is_version_1(folder) else (*ARCHIVES, MANIFEST)
        own |= {n for n in names if (folder / n).is_file() and _looks_written_by_us(folder / n)}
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
            try:
                yield scratch
            except WriteError as error:  # The user knows no scratch folder.
                raise WriteError(
                    str(error).replace(str(scratch.absolute()), str(folder))
                ) from error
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
    if _is_version_1(folder):
        _keep_unverified(folder, own)
    for name in (*ARCHIVES, *others):
        (scratch / name).replace(folder / name)
    for name in own - {MANIFEST, *checksums}:
        (folder / name).unlink()
    (scratch / MANIFEST).replace(folder / MANIFEST)
