"""An analysis's folder: its manifest, and how it is read and replaced whole."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from latentbn.atomic import OwnFiles, checksum, write_text
from latentbn.errors import InputError, LaterFormatError
from latentbn.storage import FORMAT_VERSION, require_format

MANIFEST = "analysis.json"
ABSTRACTION, MONITOR, REPORT = "abstraction.npz", "monitor.npz", "report.html"
DECISION_NETWORK = "decision_network.npz"
TABLES = (
    "importance", "sensitivity", "sensitivity_floor", "pairwise", "class_importance", "shortcuts",
)  # fmt: skip
FILES = (ABSTRACTION, MONITOR, DECISION_NETWORK, REPORT, *map("{}.csv".format, TABLES), MANIFEST)
MEND = "Run analyze again, into a new folder."
_NUMBERS, _NAMES = int | float | list, str | list
READING_TYPES: dict[str, Any] = {
    "scale": _NUMBERS, "offset": _NUMBERS, "resize": int, "ignore": _NAMES, "keep": _NAMES,
    "decimal": str, "header": int, "encoding": str,
}  # fmt: skip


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
            raise InputError(f"{path} is damaged ({error!r}). {MEND}") from error
        return manifest

    def _require_types(self) -> None:
        texts = [self.columns or [], self.class_names or [], [self.form, self.model or ""]]
        fine = {
            "names": all(type(it) is list and all(type(one) is str for one in it) for it in texts),
            "reading": all(
                isinstance(value, READING_TYPES[name] | None)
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
        if self.version == 1:  # It has no checksums.
            return []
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
                    f"rest of the folder. {MEND} If it is running, wait."
                )
            yield manifest, copy
        except InputError as error:
            error.args = (str(error).replace(name, str(folder)),)
            raise


def _own_files(folder: Path) -> OwnFiles:
    own = OwnFiles(folder, "analysis", "Move it away, or choose another `out=`.")
    try:
        known = Manifest.read(folder).checksums
    except LaterFormatError:
        raise
    except InputError:
        return own
    # Before release 0.3, and in a copy without hidden files, the manifest is the only list.
    whole = known and not own.record.exists()
    return replace(own, known=known | {MANIFEST: checksum(folder / MANIFEST)}) if whole else own


def require_writable(folder: Path) -> None:
    """Refuse a folder that an analysis cannot be written to, before the work and not after it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`out` {folder} is a file. Give a folder.")
    own, existed = _own_files(folder), folder.exists()
    own.require_free(FILES)
    with own.staged():
        pass
    if not existed:
        folder.rmdir()


def write_folder(folder: Path, fill: Callable[[Path], Manifest], sources: Collection[Path]) -> None:
    """Replace an analysis by the files that `fill` writes into an empty folder.

    Until the manifest follows, last, the old one's checksums refuse the mixture.
    """
    own = _own_files(folder)
    with own.staged(sources, last=MANIFEST) as scratch:
        manifest = fill(scratch)
        if (model := manifest.model) and own.foreign([model]):  # The user's model has that name.
            copy = scratch / model
            model = copy.rename(copy.with_stem(f"model-{uuid.uuid4().hex[:8]}")).name
        checksums = {path.name: checksum(path) for path in sorted(scratch.iterdir())}
        replace(manifest, model=model, checksums=checksums).write(scratch)
    for name in own.names() - {MANIFEST, *checksums}:  # the copy of an earlier model
        (folder / name).unlink()
