"""Write files whole, and neither lose nor expose anything of the user's.

One rule holds for all that is written: a file is replaced only if we wrote it and it is unchanged
(`OwnFiles`), or if the user named it as this output and it is no input (`require_output_file`).
"""

import hashlib
import os
import re
import shutil
import stat
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from latentbn.errors import InputError, WriteError

_PARTIAL = re.compile(r"\.partial-(?:(?P<process>\d+)-)?(?:[0-9a-f]{32}|\w{8})(?:\..*)?")


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@contextmanager
def scratch_path(target: Path) -> Iterator[Path]:
    """Yield a free hidden name beside `target`, and remove whatever has that name afterwards."""
    partial = target.with_name(f".partial-{os.getpid()}-{uuid.uuid4().hex}")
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


def _allowed_mode(scratch: Path, sources: Collection[Path]) -> int:
    """The permissions that let nobody read who cannot read all the files in `sources`."""
    folders = {folder.resolve() for folder in {source.parent for source in sources}}
    # A folder that also holds the output guards it as well.
    doors = {door for it in folders for door in (it, *it.parents)} - {*scratch.resolve().parents}
    needed = [(source.stat(), stat.S_IROTH) for source in sources]
    needed += [(door.stat(), stat.S_IXOTH) for door in doors]
    closed = [(found, bit << 3) for found, bit in needed if not found.st_mode & bit]
    if not closed:
        return 0o777
    group = scratch.stat().st_gid
    return 0o770 if all(it.st_mode & bit and it.st_gid == group for it, bit in closed) else 0o700


def move_in(scratch: Path, folder: Path, sources: Collection[Path] = (), last: str = "") -> None:
    """Move all that `scratch` holds into `folder`, and the file called `last` after the others.

    A file that is replaced keeps its mode, but none is more readable than its `sources`.
    """
    allowed = _allowed_mode(scratch, sources)
    for path in sorted(scratch.rglob("*"), key=lambda path: (path.name == last, path)):
        if path.is_file():
            target = folder / path.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # Some disks have no modes.
                path.chmod((target if target.exists() else path).stat().st_mode & allowed)
            path.replace(target)


@contextmanager
def atomic_path(target: str | Path, sources: Collection[Path] = ()) -> Iterator[Path]:
    """Yield a private path with the target's name. On success, it is moved in as the target."""
    target = Path(target).absolute()
    with scratch_path(target) as scratch:
        scratch.mkdir(0o700)
        yield scratch / target.name
        move_in(scratch, target.parent, sources)


def write_text(target: str | Path, text: str, sources: Collection[Path] = ()) -> None:
    """Replace a file by `text`, in UTF-8."""
    with atomic_path(target, sources) as partial:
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


def checksum(path: Path) -> str | None:
    """A file's SHA-256, or None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class OwnFiles:
    """The files in `folder` that we wrote for one `purpose`, known by a hidden list of checksums.

    A checksum is listed before its file is moved in, so the list is right wherever a run stops.
    `known` has checksums from elsewhere, and `remedy` ends the refusal of any other file.
    """

    folder: Path
    purpose: str
    remedy: str
    known: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def record(self) -> Path:
        """The list, with a line of a checksum and a name for each file that was written."""
        return self.folder / f".{self.purpose}.sha256"

    def names(self) -> set[str]:
        """Those that are unchanged."""
        text = self.record.read_text("utf-8", "replace") if self.record.is_file() else ""
        listed = {(line[66:], line[:64]) for line in text.splitlines()} | {*self.known.items()}
        present = {name for name, _ in listed if name and Path(name).name == name}
        now = {name: checksum(self.folder / name) for name in present}
        return {name for name, found in now.items() if found and (name, found) in listed}

    def foreign(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that something else has taken."""
        own = self.names()
        return [name for name in names if name not in own and os.path.lexists(self.folder / name)]

    def require_free(self, names: Iterable[str]) -> None:
        """Refuse to replace anything else."""
        if taken := self.foreign(names):
            raise InputError(
                f"{self.folder / taken[0]} exists, and has been edited or is not known to be "
                f"ours. {self.remedy}"
            )

    def remember(self, checksums: Mapping[str, str | None]) -> None:
        """Add to the list. It only grows, so that runs side by side lose no entry."""
        with self.record.open("a", encoding="utf-8") as record:
            record.writelines(f"{sha}  {name}\n" for name, sha in checksums.items())

    @contextmanager
    def staged(self, sources: Collection[Path] = (), last: str = "") -> Iterator[Path]:
        """Yield an empty private folder. On success, its files are listed and moved in."""
        clear_leftovers(self.folder)
        with scratch_path(self.record) as scratch:
            scratch.mkdir(0o700)
            try:
                yield scratch
            except WriteError as error:  # The user knows no scratch folder.
                error.args = (str(error).replace(str(scratch.absolute()), str(self.folder)),)
                raise
            if new := {path.name: checksum(path) for path in scratch.iterdir()}:
                self.require_free(new)
                self.remember(self.known)
                self.remember(new)
                move_in(scratch, self.folder, sources, last)
