"""The shape of the library: who imports whom, and what its public names tell a reader."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest

import latentbn as lb
from latentbn import study, svm

PACKAGE = Path(lb.__file__).parent
BASE = ["moved", "errors", "process", "progress", "atomic"]
ADAPTERS = [*BASE, "inputs", "storage", "cache", "axes", "drawing", "models", "attacks"]
SUBJECTS = {"paper": [], "svm": [], "monitor": [], "decisions": ["paper", "svm"]}
FRONTS = [*ADAPTERS, *SUBJECTS, "report", "study", "cli"]
# What each part may import. A subject sees no other subject unless it is named above.
ALLOWED = {name: FRONTS[: place + 1] for place, name in enumerate(FRONTS)}
ALLOWED |= {name: [*ADAPTERS, name, *others] for name, others in SUBJECTS.items()}
FORMULAS = ["extraction", "intervals", "network", "distances"]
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


def imports_of(source):
    """Each import's full name, as a list of its parts."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", FRONTS)
def test_imports_point_one_way(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    assert files
    for file in files:
        for top, *inner in imports_of(file.read_bytes()):
            assert file.is_relative_to(PACKAGE / HOMES.get(top, "")), file
            if top == "latentbn" and inner and inner[0] != "__version__":
                assert inner[0] in ALLOWED[part], file
            elif top == "latentbn" and not inner and file.name != "__init__.py":
                assert part == "study", file  # `lb` leads everywhere.


def test_every_part_has_its_place_in_that_order():
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {Path(name).stem for name in parts} == {"__init__", "__main__", *FRONTS}


@pytest.mark.parametrize("name", FORMULAS)
def test_the_papers_formulas_know_no_model(name):
    for top, *inner in imports_of((PACKAGE / "paper" / f"{name}.py").read_bytes()):
        if top == "latentbn":
            assert inner[0] in ("errors", "axes") or (inner[0] == "paper" and inner[1] in FORMULAS)


def test_the_map_of_the_paper_names_every_file():
    files = {path.name for path in PACKAGE.glob("paper/[!_]*.py")}
    assert set(re.findall(r"\w+\.py", import_module("latentbn.paper").__doc__)) == files


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py"))
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name in set(names) if names.count(name) > 1] == []


def test_reading_a_stream_loads_no_csv_reader():
    script = "import sys, latentbn.inputs.streams\n"
    script += "assert 'latentbn.inputs.tables' not in sys.modules\n"
    assert frameworks_after(script) == []


def frameworks_after(script, *arguments, cwd=None):
    command = [sys.executable, "-c", script + FRAMEWORKS, *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_subjects_and_all_above_the_protocol_import_no_framework():
    assert frameworks_after(IMPORT_ALL, "inputs", *SUBJECTS, "report", "cli") == []


def test_analysing_saved_activations_loads_no_framework(tmp_path):
    assert frameworks_after(ANALYSE, "saved", cwd=tmp_path) == []


def test_analysing_a_pytorch_module_loads_no_other(torch, tmp_path):
    assert frameworks_after(ANALYSE, "torch", cwd=tmp_path) == ["torch"]


def test_every_public_name_resolves_and_is_documented():
    reference = (PACKAGE.parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    for name in lb.__all__:
        assert getattr(lb, name).__doc__
        assert f"`{name}" in reference


def public_callables():
    """(name, object, whether it needs an example), with the methods that we wrote."""
    for door in (lb, svm):
        for name in door.__all__:
            yield name, (found := getattr(door, name)), True
            for member, method in inspect.getmembers(found, inspect.isroutine):
                ours = (getattr(method, "__module__", None) or "").startswith("latentbn")
                if door is lb and ours and member[0] != "_":
                    yield f"{name}.{member}", method, False


def test_every_public_callable_explains_its_arguments_and_result_and_has_real_types():
    for name, found, needs_example in public_callables():
        text = inspect.getdoc(found)
        assert ">>>" in text or not needs_example, name
        if ":meta private:" in text or (inspect.isclass(found) and issubclass(found, Exception)):
            continue
        signature = inspect.signature(found)
        arguments = {k: p for k, p in signature.parameters.items() if k != "self"}
        entries = re.findall(r"^([\w*, ]+?)(?: : .*)?\n    \S", text + "\n    .", re.M)
        explained = set(re.findall(r"\w+", " ".join(entries)))
        assert set(arguments) <= explained, name
        if arguments and inspect.isroutine(found) and signature.return_annotation is not None:
            assert "\nReturns\n" in text, name
        types = [p.annotation for p in arguments.values() if p.kind != p.VAR_KEYWORD]
        assert not {Any, inspect.Signature.empty} & {*types, signature.return_annotation}, name


def test_every_name_that_study_lists_resolves():
    assert all(getattr(study, name) is not None for name in study.__all__)
