"""Results on disk, named by everything they depend on, so that a stopped run resumes."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from platformdirs import user_cache_path

from latentbn.atomic import atomic_path
from latentbn.errors import InputError
from latentbn.inputs.numpy_files import open_arrays
from latentbn.progress import progress
from latentbn.storage import Arrays

# Raise a stage's number whenever its results change.
STAGE_VERSIONS = {"attack": 1, "extractors": 3, "features": 2}
# An entry is known by the versions of these too, and by those of its model's framework.
STAGE_PACKAGES = {
    "attack": ("numpy", "art"),
    "extractors": ("numpy", "scipy", "sklearn"),
    "features": ("numpy",),
}


def user_folder(variable: str, default_name: str) -> Path:
    """The folder that an environment variable names, or else one in the user's cache folder."""
    if chosen := os.environ.get(variable):
        return Path(chosen).expanduser().resolve()
    return user_cache_path("latentbn") / default_name


def cache_dir() -> Path:
    """The folder of intermediate results."""
    return user_folder("LATENTBN_CACHE", "cache")


def _identify(value: Any) -> str:
    if isinstance(value, np.ndarray):
        content = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
        return f"{value.dtype}{value.shape}{content}"
    return str(getattr(value, "identity", None) or joblib.hash(value))


def key_of(value: Any) -> str:
    """A digest of arrays, JSON values, objects with an `identity`, and whatever else pickles."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_identify).encode()).hexdigest()


_owners = cache(packages_distributions)


@cache
def _versions(packages: tuple[str, ...]) -> dict[str, str]:
    """Those of the distributions that hold these packages. None of them is imported."""
    owners = _owners()
    return {name: version(name) for package in packages for name in owners.get(package, [])}


@dataclass(frozen=True)
class Task:
    """A cached call."""

    stage: str
    function: Callable[..., Arrays]
    arguments: tuple[Any, ...]

    def entry(self) -> Path:
        """The file that holds, or will hold, the result."""
        frameworks = (name for it in self.arguments for name in getattr(it, "packages", ()))
        versions = _versions((*STAGE_PACKAGES.get(self.stage, ()), *frameworks))
        key = key_of([STAGE_VERSIONS[self.stage], versions, self.arguments])
        return cache_dir() / self.stage / f"{key[:40]}.npz"


def _stored(entry: Path) -> Arrays | None:
    """The entry's arrays, or None if it is missing or fails the archive's checksums."""
    try:
        return open_arrays(entry) or None
    except InputError:
        return None


def _store(entry: Path, arrays: Arrays) -> None:
    """For this user alone, since attacked inputs are near copies of the user's data."""
    with suppress(OSError):  # Writing the entry will name the cause.
        cache_dir().mkdir(0o700, parents=True, exist_ok=True)
        entry.parent.mkdir(0o700, exist_ok=True)
        entry.parent.chmod(0o700)  # Earlier releases left it open.
    with atomic_path(entry) as partial:
        partial.touch()
        partial.chmod(0o600)
        np.savez(partial, allow_pickle=False, **arrays)


def _numbered(number: int, task: Task) -> tuple[int, Arrays]:
    return number, task.function(*task.arguments)


def _lone_worker() -> Any:
    """The backend for a Dask cluster of one thread, whose work joblib would do here instead."""
    backend, _ = joblib.parallel.get_active_backend()
    if not hasattr(backend, "client") or backend.effective_n_jobs(-1) != 1:
        return None
    counting_two = type("OneWorker", (type(backend),), {"effective_n_jobs": lambda *_: 2})
    return counting_two(client=backend.client)


def run_cached(tasks: Sequence[Task], label: str) -> list[Arrays]:
    """The tasks' results. Missing ones are computed by joblib and stored as they arrive.

    Only this process touches the cache, so workers need not share a disk.
    """
    entries = [task.entry() for task in tasks]
    results = {i: arrays for i, entry in enumerate(entries) if (arrays := _stored(entry))}
    missing = [i for i in range(len(tasks)) if i not in results]
    if missing:
        parallel = joblib.Parallel(
            backend=_lone_worker(), return_as="generator_unordered", batch_size=1
        )
        arriving: Iterator[Any] = parallel(joblib.delayed(_numbered)(i, tasks[i]) for i in missing)
        for number, arrays in progress(arriving, label, len(missing)):
            _store(entries[number], arrays)
            results[number] = arrays
    return [results[i] for i in range(len(tasks))]
