"""Results on disk, named by everything they depend on, so that a stopped run resumes.

That includes our code: each definition that a task's function can reach by name, without its
comments, docstrings and error messages.
"""

import ast
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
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
from latentbn.process import results_of
from latentbn.progress import progress
from latentbn.storage import Arrays

_PACKAGE = Path(__file__).parent
# Read now, or a result of the code that is running could be kept under that of a later edit.
_SOURCES = {
    ".".join(("latentbn", *path.relative_to(_PACKAGE).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): path.read_bytes()
    for path in _PACKAGE.rglob("*.py")
    if path.stem not in ("atomic", "errors", "progress", "storage")  # They compute nothing.
}
# An entry is known by the versions of these too, and by those of its model's framework.
STAGE_PACKAGES = {
    "attack": ("numpy", "art"),
    "extractors": ("numpy", "scipy", "sklearn"),
    "features": ("numpy",),
}
# Workers take some seconds to start, which so many input values repay.
ATTACKED_VALUES, READ_VALUES = 200_000, 10_000_000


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


@cache
def _bindings(source: bytes) -> dict[str, list[ast.AST]]:
    """What gives each name of a module its meaning. Statements that name nothing are under ""."""
    tree, found = ast.parse(source), defaultdict[str, list[ast.AST]](list)
    for node in ast.walk(tree):
        if isinstance(node, ast.Raise):  # Messages and docstrings change no result.
            node.exc = node.cause = None
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                alone: dict[str, Any] = vars(node) | {"names": [alias]}
                found[alias.asname or alias.name].append(type(node)(**alone))
    for node in tree.body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        names = [it.id for it in ast.walk(target or ast.Pass()) if isinstance(it, ast.Name)]
        if not isinstance(node, ast.Import | ast.ImportFrom):
            for name in names or [getattr(node, "name", "")]:
                found[name].append(node)
    return dict(found)


@cache
def code_of(module: str, name: str) -> frozenset[str]:
    """The text of a definition, and of all in this package that it can reach by name."""
    texts, wanted, known = set(), [(module, name)], {(module, name)}
    for module, name in wanted:
        bindings, reached = _bindings(_SOURCES.get(module, b"")), {(module, "")}
        for node in bindings.get(name, []):
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("latentbn"):
                reached.add((str(node.module), node.names[0].name))
                continue
            texts.add(ast.unparse(node))
            for part in ast.walk(node):
                if isinstance(part, ast.Name):
                    reached.add((module, part.id))
                elif isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name):
                    imports = (
                        it
                        for it in bindings.get(part.value.id, [])
                        if isinstance(it, ast.ImportFrom)
                    )
                    reached |= {(f"{it.module}.{it.names[0].name}", part.attr) for it in imports}
        wanted += reached - known
        known |= reached
    return frozenset(texts)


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

    def __call__(self) -> Arrays:
        return self.function(*self.arguments)

    def size(self) -> float:
        """Its inputs' share of those that make it worth starting workers."""
        values = (getattr(getattr(it, "stored", it), "size", 0) for it in self.arguments)
        return sum(values) / (ATTACKED_VALUES if self.stage == "attack" else READ_VALUES)

    def entry(self) -> Path:
        """The file that holds, or will hold, the result."""
        frameworks = (name for it in self.arguments for name in getattr(it, "packages", ()))
        versions = _versions((*STAGE_PACKAGES.get(self.stage, ()), *frameworks))
        code = sorted(code_of(self.function.__module__, self.function.__name__))
        # A model in memory may have changed in a way that only these rows bring out.
        models = [it for it in self.arguments if hasattr(it, "response_to")]
        shown = [it.response_to(x) for it in models for x in self.arguments if hasattr(x, "shape")]
        key = key_of([code, versions, self.arguments, shown])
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


def run_cached(tasks: Sequence[Task], label: str, working_bytes: int = 0) -> list[Arrays]:
    """The tasks' results. Missing ones are computed by joblib and stored as they arrive.

    A task holds `working_bytes` beyond its model and a batch. Only this process touches the cache,
    so workers need not share a disk.
    """
    entries = [task.entry() for task in tasks]
    results = {i: arrays for i, entry in enumerate(entries) if (arrays := _stored(entry))}
    missing = {i: task for i, task in enumerate(tasks) if i not in results}
    if missing:
        arriving = results_of(missing, sum(t.size() for t in missing.values()) >= 1, working_bytes)
        for number, arrays in progress(arriving, label, len(missing)):
            _store(entries[number], arrays)
            results[number] = arrays
    return [results[i] for i in range(len(tasks))]
