"""Imports run one way, and a deep-learning framework loads only where it is in use."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import latentbn as lb

PACKAGE = Path(lb.__file__).parent
# A part may import only from those before it.
ORDER = ["moved", "errors", "process", "atomic", "progress", "svm", "inputs", "ranking", "storage",
         "cache", "method", "models", "attacks", "analysis", "plots", "report", "study",
         "cli"]  # fmt: skip
HOMES = {
    "tensorflow": "models/keras",
    "keras": "models/keras",
    "torch": "models/pytorch",
    "art": "attacks",
}
FRAMEWORKS = (
    'print(*[name for name in ("tensorflow", "keras", "torch", "jax") if name in sys.modules])'
)
IMPORT_ALL = """
import importlib, pkgutil, sys
for part in sys.argv[1:]:
    package = importlib.import_module(f"latentbn.{part}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
"""
ANALYSE = """
import sys, numpy as np, latentbn as lb
x = np.random.default_rng(0).normal(size=(80, 4))
if sys.argv[1] == "torch":
    from torch import nn
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
else:
    model, x = None, lb.Activations({"hidden": x}, logits=x[:, :3])
lb.analyze(model, x[:60], "out", n_features=1)
lb.check("out", x[60:], model=model)
"""


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")


@pytest.mark.parametrize("path", sorted(PACKAGE.glob("[!_]*")), ids=lambda path: path.stem)
def test_imports_point_one_way(path):
    for file in [path] if path.suffix == ".py" else path.rglob("*.py"):
        for top, *inner in imports_of(file):
            assert file.is_relative_to(PACKAGE / HOMES.get(top, "")), file
            if top == "latentbn" and inner:
                assert ORDER.index(inner[0]) <= ORDER.index(path.stem), file


def frameworks_after(script, *arguments, cwd=None):
    command = [sys.executable, "-c", script + FRAMEWORKS, *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_method_and_all_above_the_protocol_import_no_framework():
    assert (
        frameworks_after(IMPORT_ALL, "method", "inputs", "analysis", "plots", "report", "cli") == []
    )


def test_analysing_saved_activations_loads_no_framework(tmp_path):
    assert frameworks_after(ANALYSE, "saved", cwd=tmp_path) == []


def test_analysing_a_pytorch_module_loads_no_other(torch, tmp_path):
    assert frameworks_after(ANALYSE, "torch", cwd=tmp_path) == ["torch"]


def test_every_public_name_resolves_and_is_documented():
    reference = (PACKAGE.parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    for name in lb.__all__:
        assert getattr(lb, name).__doc__
        assert f"`{name}" in reference
