"""Tell whether a model still computes what it did at fitting."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A SHA-256 of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def array_digest(array: np.ndarray) -> str:
    """A SHA-256 of an array's shape and values."""
    return digest(array.shape, hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest())


def unordered_digest(digests: Iterable[str]) -> str:
    """One digest for many, whatever their order."""
    return digest(sorted(digests))


@dataclass(frozen=True)
class Fingerprint:
    """`weights` and `structure` (settings, constants and wiring) are digests.

    Neither sees into the code of a custom layer, so `response` holds what the model gives for some
    made-up inputs. Processors round differently, so that is compared within `tolerance`.
    """

    form: str
    version: str = ""  # of the framework
    weights: str = ""
    structure: str = ""
    response: tuple[float, ...] = ()  # empty if the model is random at inference
    tolerance: float = 0.0

    def difference(self, other: "Fingerprint") -> str | None:
        """How `other` differs from this one, or None if it is the same model."""
        if self.form != other.form:
            return f"it was fitted on {self.form}, not on {other.form}"
        if self.weights != other.weights:
            return "the weights differ"
        # Another release of the framework may spell the same settings another way.
        if self.version == other.version and self.structure != other.structure:
            return "the settings, constants or wiring differ"
        if self.response and other.response:
            alike = len(self.response) == len(other.response) and np.allclose(
                self.response, other.response, rtol=0, atol=self.tolerance
            )
            return None if alike else "it computes other values from the same weights"
        return None
