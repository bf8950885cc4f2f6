"""Take what the user gave as a model: pick its form, or pack it for the cache and for workers.

No framework is imported that is not in use.
"""

import hashlib
import os
import pickle
import re
import runpy
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import cloudpickle
import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import TypeAliasType

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs
from latentbn.models.heads import read_head
from latentbn.models.protocol import Model, digest
from latentbn.models.runnable import RunnableModel
from latentbn.models.saved_activations import Activations, ActivationsModel
from latentbn.models.trial import examples_of, quoted, response_values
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


def as_model(model: Any, head: str | int | None = None, x: Any = None) -> Model:
    """A Keras model, a PyTorch module, or None for saved activations such as `x`."""
    read_head(head)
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


def tried(model: Any, x: Any, head: str | int | None = None) -> tuple[Model, Inputs]:
    """The model as a few of the inputs show it, and the inputs as it takes them."""
    inputs = (form := as_model(model, head, x)).inputs(x)
    return form.tried_on(inputs), inputs


def runnable_form(model: Any, head: str | int | None = None) -> Any:
    """The form of a Keras model or a PyTorch module, for the attacks."""
    if getattr(model, "given", model) is None:
        raise InputError(
            "The attacks need a Keras model or a PyTorch module. Activations have no gradient."
        )
    return as_model(model, head)


def names_code(model: Any) -> bool:
    """Whether `model` is a path that names a Python file, with or without a function."""
    return isinstance(model, str | PathLike) and bool(re.search(r"\.py(:\w*)?$", str(model)))


def call_code(path: str | PathLike) -> Any:
    """Run the user's file in `file.py:function`, and return what that function returns."""
    stem, _, name = str(path).rpartition(".py")
    file, name = Path(f"{stem}.py"), name.lstrip(":")
    if not file.is_file() or not name:
        raise InputError(
            f"{path} must name a Python file and a function in it, as in net.py:build."
        )
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)  # for its neighbours, as when Python runs the file
    try:
        function = runpy.run_path(str(file), run_name=f"{file.stem}_for_latentbn").get(name)
        found = function() if callable(function) else None
    except (Exception, SystemExit) as error:  # The user's code can raise anything.
        raise InputError(f"Running {path} raised {quoted(error)}.") from error
    if found is None:
        raise InputError(f"{file} has no function {name!r} that returns something.")
    _send_along(folder)
    return found


def _send_along(folder: str) -> None:
    """Let a model's pickle hold the code of the modules in `folder`, which workers do not have."""
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        beside = file.startswith(f"{folder}{os.sep}{name.partition('.')[0]}")
        if beside and "site-packages" not in file and not name.startswith("latentbn"):
            cloudpickle.register_pickle_by_value(module)


def open_model(model: Any) -> Any:
    """The model in a Keras file, the one that `file.py:function` returns, or `model` itself."""
    if not isinstance(model, str | PathLike):
        return model
    if names_code(model):
        return call_code(model)
    from latentbn.models.keras.files import load_model

    return load_model(Path(model))


@dataclass(frozen=True)
class PortableModel:
    """The bytes of a Keras model file."""

    content: bytes = field(repr=False)
    packages = ("keras", "tensorflow")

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
    packages: tuple[str, ...] = ()  # those that run it
    known_by: tuple[Any, ...] = field(default=(), repr=False, compare=False)  # for `difference`

    def load(self) -> Any:
        """The model as it was given."""
        return self.model

    def response_to(self, x: Any) -> list[tuple[float, ...]]:
        """What it gives for a few of these inputs, and for their lowest and highest values."""
        form, found = as_model(self.model), []
        if isinstance(form, RunnableModel) and (own := examples_of(form.inputs(x))):
            for rows in own.rows, own.stand_ins:
                with suppress(Exception):  # The task will say which row it rejects.
                    found.append(response_values(form.passes(own.shape, [rows])[0]))
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        # An error while Dask packs or unpacks a task would leave us waiting. One in a task returns.
        try:
            return SentModel, (self.identity, cloudpickle.dumps((self.model, self.known_by)))
        except Exception as error:  # A model can hold anything.
            return SentModel, (self.identity, None, quoted(error))


@dataclass(frozen=True)
class SentModel:
    """A `HeldModel` at a worker: its pickle, or the `problem` in making one."""

    identity: str
    content: bytes | None = field(repr=False)
    problem: str = ""

    def load(self) -> Any:
        """The model, unpickled once per process."""
        try:
            if self.content is not None:
                return _unpickled(self.content)
        except Exception as error:  # Its classes may not be there.
            return replace(self, content=None, problem=quoted(error)).load()
        raise InputError(
            f"The model could not be sent to a worker: {self.problem}. Give it as a Keras file or "
            "as file.py:function, install its code on the workers, or use no cluster."
        )


Portable = PortableModel | HeldModel | SentModel


@lru_cache(maxsize=1)
def _unpickled(content: bytes) -> Any:
    """A worker imports the model's code afresh, without what the user has changed in it since."""
    model, known_by = pickle.loads(content)
    if known_by and (difference := as_model(model).difference(*known_by)):
        raise InputError(f"there, {difference}")
    return model


@lru_cache(maxsize=2)
def _load(model: PortableModel) -> Any:
    claim_process()
    from latentbn.models.keras.files import load_model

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
    model = call_code(model) if names_code(model) else model
    if isinstance(model, str | PathLike):
        if not Path(model).is_file():
            raise InputError(f"There is no model file {model}. Give a .keras or .h5 file.")
        return PortableModel(Path(model).read_bytes())
    form, inputs = tried(model, x)
    fingerprint, shape = form.fingerprint(inputs.shape), inputs.shape
    values = astuple(replace(fingerprint, rows=None))
    if not isinstance(form, RunnableModel):
        return HeldModel(digest(values), model)
    return HeldModel(
        digest(values, form.response(shape)), model, form.packages, (fingerprint, shape)
    )
