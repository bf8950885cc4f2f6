"""A model that the cache can name, and that can travel to a worker with no shared disk."""

import hashlib
import tempfile
from dataclasses import astuple, dataclass, field
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

from latentbn.errors import InputError
from latentbn.models.fingerprint import digest
from latentbn.models.forms import as_model
from latentbn.process import claim_process


@dataclass(frozen=True)
class PortableModel:
    """The bytes of a Keras model file."""

    content: bytes = field(repr=False)

    @cached_property
    def identity(self) -> str:
        """What the cache knows this model by."""
        return hashlib.sha256(self.content).hexdigest()

    def load(self) -> Any:
        """The Keras model, opened once per process."""
        return _load(self)


@dataclass(frozen=True)
class HeldModel:
    """A model in memory, known by its fingerprint. It travels as a pickle."""

    identity: str
    model: Any = field(repr=False, compare=False)

    def load(self) -> Any:
        """The model as it was given."""
        return self.model


Portable = PortableModel | HeldModel


@lru_cache(maxsize=2)
def _load(model: PortableModel) -> Any:
    claim_process()
    from latentbn.models.keras.loading import load_model

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.keras"
        path.write_bytes(model.content)
        try:
            return load_model(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "The model file")) from error


def portable(model: Any, x: Any = None) -> Portable:
    """A Keras file as its bytes; a model of any form, with inputs such as `x`, as it is."""
    if isinstance(model, Portable):
        return model
    if isinstance(model, str | PathLike):
        if not Path(model).is_file():
            raise InputError(f"There is no model file {model}. Give a .keras or .h5 file.")
        return PortableModel(Path(model).read_bytes())
    form = as_model(model, x=x)
    return HeldModel(digest(astuple(form.fingerprint(form.inputs(x).shape))), model)
