"""The import paths of earlier releases, which keep working through this one table."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any


def _into(package: str, old_package: str, names: str) -> dict[str, list[str]]:
    return {f"{old_package}.{name}": [f"{package}.{name}"] for name in names.split()}


# Old module -> the modules that hold its names now, in the order in which they are searched.
MOVED: dict[str, list[str]] = {
    "abstraction": [],
    **_into("analysis", "abstraction", "abstraction features fitted"),
    **_into("method", "abstraction", "eigen extraction intervals"),
    "abstraction.discrete": ["method.abstraction"],
    "abstraction.layered": ["method.network"],
    "analysis.coverage": ["analysis.paper", "method.coverage"],
    "analysis.distances": ["method.distances"],
    "analysis.perturbation": [
        "analysis.paper",
        "method.random_shift",
        "method.network",
        "method.pairwise_comparison",
    ],
    "analysis.weights": ["method.equation_1_weights"],
    **_into("study.experiments", "analysis", "baselines ranking_quality"),
    "benchmarks": [],
    **_into("study.benchmarks", "benchmarks", "agreement measure scale speed"),
    **{
        f"inputs.table_{n}": [f"inputs.tables.{n}"]
        for n in ("features", "layout", "numbers", "text")
    },
    "network": [],
    **_into("models.keras", "network", "backend loading"),
    **_into("study.networks", "network", "architectures training"),
    "network.tap": ["models.tap"],
    **_into("study.plots", "plots", "coverage detection training"),
    **_into("study.data", "study", "datasets download example paths profiles published tabular"),
    **_into("study.running", "study", "cluster notebook runner"),
    **{f"study.{old}cache": ["cache"] for old in ("", "running.")},
    **{f"study.{old}portable": ["models.portable"] for old in ("", "running.")},
    **{f"study.{old}attacked": ["analysis.attacked"] for old in ("", "experiments.")},
    **_into(
        "study.experiments",
        "study",
        "attack_strength claims controls detection ranking selection sweep",
    ),
    "study.cost": ["study.benchmarks.measure"],
    "study.statements": ["study.experiments.claims"],
    "study.training": ["study.networks.records"],
}
RENAMED = {
    "code_coverage": "method.coverage.coverage",
    "code_pairwise": "method.pairwise_comparison.pairwise",
    "code_sensitivity": "method.algorithm_1_sensitivity.sensitivity",
    "select_codes": "method.coverage.select_tests",
}


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        old = name.removeprefix("latentbn.")
        moved = name != old and old in MOVED
        return ModuleSpec(name, self, is_package=not MOVED[old]) if moved else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("latentbn.")
        homes = [import_module(f"latentbn.{home}") for home in MOVED[old]]
        if len(homes) == 1:  # The module itself, so that setting one of its constants still works.
            sys.modules[module.__name__] = homes[0]
        elif homes:
            for home in reversed(homes):
                vars(module).update((k, v) for k, v in vars(home).items() if k[0] != "_")
            for name, path in RENAMED.items():
                setattr(module, name, resolve_name(f"latentbn.{path}"))


def install() -> None:
    """Let `import` find the old paths."""
    sys.meta_path.append(_Finder())
