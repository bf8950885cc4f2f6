"""The files of an analysis, written all or not at all, and read back from anywhere."""

import filecmp
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from latentbn.errors import InputError
from latentbn.storage import FORMAT_VERSION, require_format

MANIFEST, ABSTRACTION, MONITOR, REPORT = (
    "analysis.json",
    "abstraction.npz",
    "monitor.npz",
    "report.html",
)
FILES = (
    MANIFEST,
    ABSTRACTION,
    MONITOR,
    REPORT,
    "importance.csv",
    "sensitivity.csv",
    "pairwise.csv",
)


@dataclass(frozen=True)
class Manifest:
    """The name of the model's copy, and how `analyze` read its inputs, so that `check` can too."""

    model: str
    scale: float | None
    resize: bool
    columns: list[str] | None

    def write(self, folder: Path) -> None:
        header = {"format": "latentbn.analysis", "version": FORMAT_VERSION}
        (folder / MANIFEST).write_text(json.dumps(header | asdict(self), indent=1) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder} has no {MANIFEST}. Give the --out folder of analyze.")
        try:
            stored = json.loads(path.read_text())
            require_format(path, stored, "analysis")
            return cls(**{name: stored[name] for name in cls.__annotations__})
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Run analyze again.") from error


def require_free(folder: Path, model: Path, model_name: str) -> None:
    """Refuse a folder where an analysis would overwrite anything but an earlier analysis."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file. Give a folder.")
    if (folder / MANIFEST).exists():
        Manifest.read(folder)
        return
    for name in (*FILES, model_name):
        target = folder / name
        if target.exists() and not (name == model_name and filecmp.cmp(model, target, False)):
            raise InputError(
                f"{target} exists and is no part of an analysis. Choose another --out."
            )


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files move into `folder` once all are written."""
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            yield Path(scratch)
            for file in sorted(Path(scratch).iterdir(), key=lambda path: path.name != MANIFEST):
                file.replace(folder / file.name)
    finally:
        if not existed and not any(folder.iterdir()):
            folder.rmdir()
