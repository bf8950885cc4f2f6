"""A model that can travel to a worker with no shared disk."""

import hashlib
import tempfile
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from latentbn.process import claim_process
from latentbn.study.data.datasets import model_path


@dataclass(frozen=True)
class PortableModel:
    """The bytes of a model file."""

    content: bytes = field(repr=False)

    @classmethod
    def of(cls, dataset: str, profile: str) -> "PortableModel":
        """The network that a profile studies on a data set."""
        return cls(model_path(dataset, profile).read_bytes())

    @cached_property
    def identity(self) -> str:
        """What the cache knows this model by."""
        return hashlib.sha256(self.content).hexdigest()

    def load(self) -> Any:
        """The Keras model, opened once per process."""
        return _load(self)


@lru_cache(maxsize=2)
def _load(model: PortableModel) -> Any:
    claim_process()
    from latentbn.models.keras.loading import load_model

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.keras"
        path.write_bytes(model.content)
        return load_model(path)
