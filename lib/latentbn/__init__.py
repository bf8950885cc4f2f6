"""Bayesian-network abstractions of neural networks, and Bayesian SVM feature ranking.

Each public name is imported on first use, so that a framework loads only where it is needed.
"""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from latentbn import moved

_EXPORTS = {
    "errors": ["InputError", "LatentbnWarning"],
    "inputs.files": ["load_inputs"],
    "models.keras.loading": ["load_model"],
    "models.saved": ["Activations"],
    "report.analysis": ["analyze"],
    "report.checking": ["check"],
    "models.tap": ["activations", "logits"],
    "attacks.attack": ["attack", "attack_report"],
    "analysis.abstraction": ["Abstraction"],
    "method.network": ["LayeredNetwork"],
    "method.distances": ["distances"],
    "method.random_shift": ["random_shift"],
    "method.equation_1_weights": ["weights"],
    "analysis.decision": ["decision_importance", "svm_relevance"],
    "analysis.decision_network": ["DecisionNetwork"],
    "analysis.generation": ["generate_tests"],
    "analysis.importance": ["importance"],
    "analysis.monitor": ["Monitor"],
    "analysis.paper": [
        "coverage",
        "pairwise",
        "reached_cells",
        "select_tests",
        "sensitivity",
        "uncovered",
    ],
    "analysis.sweep": ["sweep"],
    "plots.shift": ["plot_shift"],
    "ranking": ["rank_columns"],
    "svm": ["BayesianFeatureSelector", "BayesianSVC"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)
__version__ = version("latentbn")
moved.install()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'latentbn' has no attribute {name!r}")
    return getattr(import_module(f"latentbn.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
