"""Bayesian-network abstractions of neural networks, and Bayesian SVM feature ranking.

`__init__.pyi` lists the public names. Each is imported on first use, so that a framework loads only
where it is needed.
"""

import ast
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from latentbn import moved


def _lazy_names(package: str, file: str) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`, from the imports in its stub file."""
    stub = ast.parse(Path(file).with_suffix(".pyi").read_bytes())
    imports = [line for line in stub.body if isinstance(line, ast.ImportFrom)]
    homes = {alias.name: line.module for line in imports for alias in line.names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(__import__(homes[name], fromlist=[name]), name)

    return sorted(homes), find


__all__, __getattr__ = _lazy_names(__name__, __file__)
__dir__ = __all__.copy
__version__ = version("latentbn")
moved.register()
