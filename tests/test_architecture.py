"""Imports run one way, and heavy libraries stay where they belong."""

import ast
from pathlib import Path

import pytest

import latentbn as lb

PACKAGE = Path(lb.__file__).parent
# A part may import only from those before it.
ORDER = ["errors", "atomic", "progress", "svm", "inputs", "storage", "method", "models", "attacks",
         "analysis", "plots", "report", "study",
         "cli", "__main__"]  # fmt: skip
HOMES = {"tensorflow": "models", "keras": "models", "art": "attacks"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")


@pytest.mark.parametrize("part", sorted(p.stem for p in PACKAGE.iterdir() if p.stem[0] != "_"))
def test_imports_point_one_way(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]:
        for top, *inner in imports_of(path):
            assert HOMES.get(top, part) == part, path
            if top == "latentbn" and inner:
                assert ORDER.index(inner[0]) <= ORDER.index(part), path


def test_every_public_name_resolves_and_is_documented():
    reference = (PACKAGE.parents[1] / "docs" / "api.md").read_text()
    for name in lb.__all__:
        assert getattr(lb, name).__doc__
        assert f"`{name}" in reference
