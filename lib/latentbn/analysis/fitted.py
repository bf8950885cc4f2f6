"""What the objects that are fitted to a Keras model have in common."""

import inspect
import warnings
from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

from latentbn.errors import InputError, LatentbnWarning
from latentbn.inputs.arrays import Inputs, as_inputs, warn_if_rescaled
from latentbn.models.keras.tracing import (
    fingerprint,
    model_inputs,
    raw_pixel_message,
    select_layers,
)


class FittedToModel(ABC):
    """Remembers the form of the fitting inputs, checks later ones against it, and shows itself."""

    model: Any
    layers_: list[str]

    def _fitting_inputs(self, x: Any, least: int) -> Inputs:
        inputs = model_inputs(self.model, x)
        if len(inputs) < least:
            raise InputError(f"Fitting needs at least {least} inputs, and should have hundreds.")
        if message := raw_pixel_message(self.model, inputs):
            warnings.warn(message, LatentbnWarning, stacklevel=3)
        return inputs

    def _remember(self, inputs: Inputs) -> None:
        self.input_shape_, self.magnitude_ = inputs.shape, inputs.magnitude()
        self.n_inputs_ = len(inputs)

    def _require_fitted(self) -> None:
        if not hasattr(self, "n_inputs_"):
            raise InputError(f"This {type(self).__name__} is not fitted. Call fit(x) first.")

    def checked_inputs(self, x: Any) -> Inputs:
        """`x` in the shape of the fitting inputs, with a warning if its scale is another."""
        self._require_fitted()
        inputs = as_inputs(x, self.input_shape_)
        warn_if_rescaled(inputs, self.magnitude_)
        return inputs

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, without the model."""
        names = list(inspect.signature(type(self)).parameters)[1:]
        return {name: getattr(self, name) for name in names}

    def _header(self) -> dict[str, Any]:
        self._require_fitted()
        return {
            "fingerprint": fingerprint(self.model),
            "settings": self.settings(),
            "layers": self.layers_,
            "input_shape": self.input_shape_,
            "magnitude": self.magnitude_,
            "n_inputs": self.n_inputs_,
        }

    def _restore(self, header: dict[str, Any]) -> None:
        self.layers_, self.input_shape_ = header["layers"], tuple(header["input_shape"])
        self.magnitude_, self.n_inputs_ = header["magnitude"], header["n_inputs"]
        select_layers(self.model, self.input_shape_, self.layers_)  # Names are not fingerprinted.

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """One row per node."""

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({settings})"

    def _repr_html_(self) -> str | None:
        if not hasattr(self, "n_inputs_"):
            return None
        title = f"<p><b>{type(self).__name__}</b>, fitted on {self.n_inputs_:,} inputs</p>"
        return title + self.summary().to_html(float_format="{:.3g}".format)
