"""A pickle names the module of each class in it. These are the modules that have moved since."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

MOVED = {
    "abstraction.abstraction": "paper.abstraction",
    "abstraction.extraction": "paper.extraction",
    "abstraction.layered": "paper.network",
    "analysis.abstraction": "paper.abstraction",
    "analysis.comparison": "monitor.comparison",
    "analysis.decision_network": "decisions.network",
    "analysis.input_summary": "monitor.input_summary",
    "analysis.monitor": "monitor.monitor",
    "analysis.nodes": "monitor.nodes",
    "analysis.surprise": "monitor.surprise",
    "analysis.views": "monitor.nodes",
    "method.decision_tables": "decisions.tables",
    "method.extraction": "paper.extraction",
    "method.network": "paper.network",
    "models.fingerprint": "models.protocol",
    "ranking.encoding": "svm.ranking.encoding",
    "ranking.rank": "svm.ranking.rank",
    "svm.search": "svm.posterior",
}


def _class_in(home: str, name: str) -> type:
    if not name[0].isupper():  # Tools ask every module for `__file__` and the like.
        raise AttributeError(name)
    return getattr(import_module(f"latentbn.{home}"), name)


def register() -> None:
    """Put a stand-in for each old module where `pickle` looks for it."""
    for old, home in MOVED.items():
        module = sys.modules[f"latentbn.{old}"] = ModuleType(f"latentbn.{old}")
        vars(module)["__getattr__"] = partial(_class_in, home)
