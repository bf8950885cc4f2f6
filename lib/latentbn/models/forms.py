"""Take what the user gave as a model: pick its form, or pack it for the cache and for workers.

No framework is imported that is not in use.
"""

import hashlib
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import TypeAliasType

from latentbn.errors import InputError, require_choice
from latentbn.inputs.arrays import Inputs
from latentbn.models.heads import HEADS
from latentbn.models.protocol import Model, digest
from latentbn.models.saved_activations import Activations, ActivationsModel
from latentbn.process import claim_process


class KerasLike(Protocol):
    """A `keras.Model`, described so that no framework has to be imported."""

    def get_weights(self) -> Any: ...


class TorchLike(Protocol):
    """A `torch.nn.Module`."""

    def named_modules(self) -> Any: ...


# None stands for saved activations. A data set or a loader is an `Iterable`.
ModelLike = TypeAliasType("ModelLike", KerasLike | TorchLike | Model | None)
InputsLike = TypeAliasType("InputsLike", ArrayLike | pd.DataFrame | Inputs | Activations | Iterable)


def _is_from(value: Any, module: str, name: str) -> bool:
    # Whoever holds such an object has imported its framework.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_model(model: Any, head: str | None = None, x: Any = None) -> Model:
    """A Keras model, a PyTorch module, or None for saved activations such as `x`."""
    require_choice("head", head, (None, *HEADS))
    if isinstance(model, Model):
        return model
    if model is None:
        return ActivationsModel(x, head)
    if _is_from(model, "keras", "Model"):
        from latentbn.models.keras.model import KerasModel

        return KerasModel(model, head)
    if _is_from(model, "torch.nn", "Module"):
        from latentbn.models.pytorch.model import TorchModel

        return TorchModel(model, head)
    raise InputError(
        f"Expected a Keras model, a PyTorch module, or None for lb.Activations; not "
        f"{type(model).__name__}. Open a Keras file with load_model."
    )


def keras_form(model: Any, head: str | None = None) -> Any:
    """The form of a Keras model, for the attacks."""
    if not _is_from(getattr(model, "given", model), "keras", "Model"):
        raise InputError(
            f"The attacks need a Keras model, not {type(model).__name__}. For PyTorch, attack with "
            "ART or Foolbox, and pass the attacked inputs or their activations to latentbn."
        )
    return as_model(model, head)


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
