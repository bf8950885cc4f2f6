"""The set-up says the same everywhere, and no text depends on the system's encoding."""

import ast
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
PYTHONS = [f"3.{n}" for n in range(30) if f"3.{n}" in SpecifierSet(PROJECT["requires-python"])]


def test_make_and_the_manual_state_the_supported_pythons():
    for name in "Makefile", "docs/reproducing.md":
        assert f"Python {PYTHONS[0]} to {PYTHONS[-1]}" in (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("python", PYTHONS)
def test_each_dependency_has_one_pin_that_it_allows(python):
    lines = (ROOT / "data" / "constraints.txt").read_text(encoding="utf-8").splitlines()
    system = {"python_version": python, "python_full_version": f"{python}.2"}
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    pins = [pin for pin in pins if not pin.marker or pin.marker.evaluate(system)]
    versions = {canonicalize_name(pin.name): str(pin.specifier).lstrip("=") for pin in pins}
    assert len(versions) == len(pins)
    for needed in map(Requirement, PROJECT["dependencies"]):
        assert versions[canonicalize_name(needed.name)] in needed.specifier, needed


def lacks_encoding(call):
    """Ruff's PLW1514 passes over a path whose type it cannot see, which is nearly every one."""
    name, keywords = getattr(call.func, "attr", ""), {keyword.arg for keyword in call.keywords}
    modes = [getattr(argument, "value", None) for argument in call.args[:1]]
    return "encoding" not in keywords and (
        (name == "read_text" and not call.args)
        or (name == "write_text" and len(call.args) == 1)
        or (name == "open" and modes in ([], ["r"], ["w"], ["a"], ["x"]))
        or (name in ("run", "Popen", "check_output") and "text" in keywords)
    )


def test_text_is_read_and_written_with_an_encoding():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in [
            *ROOT.glob("lib/**/*.py"),
            *ROOT.glob("tests/**/*.py"),
            *ROOT.glob("site/*.py"),
        ]
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and lacks_encoding(node)
    ]
    assert not found, "\n".join(found)
