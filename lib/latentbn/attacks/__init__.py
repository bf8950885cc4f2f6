"""The paper's six attacks, with the authors' settings for inputs from 0 to 1.

Only this package imports ART.
"""

from typing import Any

SETTINGS: dict[str, dict[str, Any]] = {
    "fgsm": {"eps": 0.1},
    "pgdlinf": {"eps": 0.1, "eps_step": 0.01, "max_iter": 100},
    "pgdl2": {"eps": 10.0, "eps_step": 1.0, "max_iter": 100},
    "cwlinf": {"eps": 0.1, "confidence": 0.1},
    "cwl2": {"confidence": 0.1},
    "deepfool": {},
}
ATTACKS = tuple(SETTINGS)
