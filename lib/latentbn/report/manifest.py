"""`analysis.json`: what `check` must know, and the checksums that tie an analysis together."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from latentbn.errors import InputError
from latentbn.storage import FORMAT_VERSION, require_format

MANIFEST = "analysis.json"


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
            raise InputError(f"{folder} has no {MANIFEST}. Give the --out folder of analyze.")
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
