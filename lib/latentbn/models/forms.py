"""Pick the form that suits what the user gave, importing no framework that is not in use."""

import sys
from typing import Any

from latentbn.errors import InputError, require_choice
from latentbn.models.heads import HEADS
from latentbn.models.protocol import Model
from latentbn.models.saved import SavedModel


def _is_from(value: Any, module: str, name: str) -> bool:
    # Whoever holds such an object has imported its framework.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_model(model: Any, head: str | None = None, x: Any = None) -> Model:
    """A Keras model, a PyTorch module, or None for saved activations such as `x`."""
    require_choice("head", head, (None, *HEADS))
    if isinstance(model, Model):
        return model
    if model is None:
        return SavedModel(x, head)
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
