"""What a run is given: one of two profiles of sizes, and the settings of some notebooks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentbn.attacks import ATTACKS
from latentbn.errors import InputError

_FILES = {"model_file": "", "data_file": "", "test_file": "", "scale": None}
_ONE_ABSTRACTION = _FILES | {
    "dataset": "mnist", "layers": None, "pooling": None, "extraction": "pca", "n_features": 2,
    "n_intervals": None, "strategy": None, "extended": False, "n_fit": None, "seed": 0,
}  # fmt: skip
_ATTACKED = _FILES | {
    "dataset": None, "attacks": list(ATTACKS), "clip_values": None, "n_attacked": None,
    "n_stock": None,
}  # fmt: skip
_GRID = {
    "layers": None, "pooling": None, "extractions": ["pca", "ica", "rbf_kpca"], "n_features": 3,
    "n_intervals": [5, 10], "strategy": ["uniform", "quantile"], "extended": [False, True],
    "n_fit": None, "n_runs": None, "seed": 0,
}  # fmt: skip
_JUDGED = _FILES | dict.fromkeys(["dataset", "layers", "pooling", "n_fit", "n_runs"])
# They stand here as well as in the notebooks, so that an edit of a parameters cell is seen too.
DEFAULTS: dict[str, dict[str, Any]] = {
    "02_bn_construction": _ONE_ABSTRACTION,
    "03_pairwise_comparison": _ONE_ABSTRACTION,
    "04_sensitivity": _ONE_ABSTRACTION,
    "05_attacks": _ATTACKED,
    "06_adversarial_shift": _ATTACKED | _GRID,
    "09_claims": _JUDGED | {"attacks": list(ATTACKS), "clip_values": None, "n_attacked": None},
    "11_what_the_weights_measure": _JUDGED,
}


@dataclass(frozen=True)
class Profile:
    """Which data sets an experiment uses, and how much of them."""

    name: str
    datasets: tuple[str, ...]
    n_fit: int  # training images that an abstraction is fitted on
    n_attacked: int  # test images per attack
    n_runs: int  # independent draws of the training images
    n_stock: int  # images for stock ART's slow attacks
    n_ranked: int  # images that rank the latent features, and as many again that judge the rankings


PROFILES = {
    "quick": Profile("quick", ("mnist",), 2_000, 200, n_runs=2, n_stock=4, n_ranked=300),
    "paper": Profile(
        "paper", ("mnist", "cifar10"), 20_000, 10_000, n_runs=5, n_stock=300, n_ranked=2_000
    ),
}


def get_profile(name: str) -> Profile:
    """Look a profile up by name."""
    if name not in PROFILES:
        raise InputError(f"Unknown profile {name!r}. Choose {' or '.join(PROFILES)}.")
    return PROFILES[name]


def changed_settings(notebook: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that differ from the committed ones, as JSON values. A file is known by its name."""
    plain = json.loads(
        json.dumps(dict(settings), default=lambda v: getattr(v, "tolist", v.__str__)())
    )
    return {
        name: Path(str(value)).name if name.endswith("_file") else value
        for name, value in plain.items()
        if value != DEFAULTS[notebook][name]
    }
