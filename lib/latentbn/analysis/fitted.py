"""What the objects that are fitted to a model have in common."""

import inspect
import warnings
from abc import ABC, abstractmethod
from dataclasses import asdict
from functools import cached_property
from typing import Any

import pandas as pd

from latentbn.errors import InputError, LatentbnWarning
from latentbn.inputs.arrays import Inputs, warn_if_rescaled
from latentbn.models.fingerprint import Fingerprint
from latentbn.models.forms import as_model
from latentbn.models.heads import Head
from latentbn.models.layers import raw_pixel_message, select_layers
from latentbn.models.network import Network
from latentbn.models.protocol import Layer, Model

_TF32_NOTE = (
    "On this GPU, float32 products may be rounded to TF32, which can move an input across a cut. "
    "Set NVIDIA_TF32_OVERRIDE=0 in the environment before Python starts."
)


class FittedToModel(ABC):
    """Remembers the model and the form of the inputs at fitting, and holds later use to both.

    Whatever depends on the running model is a `cached_property`, and is not pickled.
    """

    model: Any
    head: str | None = None
    head_: Head | None = None  # set by those that read the model's decisions
    columns_: list[str] | None = None
    _stamp: bytes | None = None

    def _begin_fit(self, x: Any, names: Any, least: int) -> tuple[Model, Inputs, list[Layer]]:
        form = as_model(self.model, self.head, x)
        inputs = form.inputs(x)
        if len(inputs) < least:
            raise InputError(f"Fitting needs at least {least} inputs, and should have hundreds.")
        layers = select_layers(form, inputs.shape, names)
        coarse = isinstance(form, Network) and form.rounds_coarsely()
        for message in filter(None, [raw_pixel_message(form, inputs), coarse and _TF32_NOTE]):
            warnings.warn(str(message), LatentbnWarning, stacklevel=3)
        return form, inputs, layers

    def _end_fit(self, form: Model, inputs: Inputs, layers: list[Layer]) -> None:
        self.input_shape_, self.magnitude_ = inputs.shape, inputs.magnitude()
        self.n_inputs_, self.columns_ = len(inputs), list(inputs.columns or []) or None
        self._adopt(form, layers)

    def _adopt(self, form: Model, layers: list[Layer]) -> None:
        self.layer_info_, self.layers_ = layers, [layer.name for layer in layers]
        self.fingerprint_ = form.fingerprint(self.input_shape_)
        self._bind(form)

    def _bind(self, form: Model) -> None:
        for name in self._transient():
            vars(self).pop(name, None)
        self.form_, self._stamp, self._bound_to = form, form.stamp(), self.model

    def _transient(self) -> list[str]:
        members = inspect.getmembers(type(self), lambda it: isinstance(it, cached_property))
        return ["form_", "_stamp", "_bound_to", *(name for name, _ in members)]

    def _require_fitted(self) -> None:
        if not hasattr(self, "n_inputs_"):
            raise InputError(f"This {type(self).__name__} is not fitted. Call fit(x) first.")

    def _require_same_model(self, what: str) -> None:
        bound = self._stamp is not None and self._bound_to is self.model
        if bound and self.form_.stamp() == self._stamp:
            return
        # A form that is already bound would remember the model as it was.
        form = as_model(self.form_.given if bound else self.model, self.head)
        try:
            difference = self.fingerprint_.difference(form.fingerprint(self.input_shape_))
        except InputError as error:
            difference = str(error).rstrip(".")
        if difference:
            raise InputError(
                f"{what} was fitted on another model: {difference}. Use the model as it was at "
                "fitting, or fit again."
            )
        if isinstance(form, Network):  # Names are not fingerprinted.
            select_layers(form, self.input_shape_, self.layers_)
        self._bind(form)

    def checked_inputs(self, x: Any) -> Inputs:
        """`x` in the form of the fitting inputs, with a warning if its scale is another.

        A model that has changed since fitting is refused.
        """
        self._require_fitted()
        self._require_same_model(f"This {type(self).__name__}")
        inputs = self.form_.inputs(x, self.input_shape_, self.columns_)
        warn_if_rescaled(inputs, self.magnitude_)
        return inputs

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, without the model."""
        names = list(inspect.signature(type(self)).parameters)[1:]
        return {name: getattr(self, name) for name in names}

    def _header(self) -> dict[str, Any]:
        self._require_fitted()
        return {
            "fingerprint": asdict(self.fingerprint_),
            "settings": self.settings(),
            "layers": self.layers_,
            "layer_shapes": [layer.shape for layer in self.layer_info_],
            "channel_axes": [layer.channel_axis for layer in self.layer_info_],
            "head": self.head_ and asdict(self.head_),
            "input_shape": self.input_shape_,
            "columns": self.columns_,
            "magnitude": self.magnitude_,
            "n_inputs": self.n_inputs_,
        }

    def _restore(self, header: dict[str, Any], path: Any) -> None:
        self.layers_, self.input_shape_ = header["layers"], tuple(header["input_shape"])
        self.magnitude_, self.n_inputs_ = header["magnitude"], header["n_inputs"]
        if header["version"] == 1:
            self._restore_version_1(header["fingerprint"], path)
            return
        stored = zip(self.layers_, header["layer_shapes"], header["channel_axes"], strict=True)
        self.layer_info_ = [Layer(name, tuple(shape), axis) for name, shape, axis in stored]
        self.columns_, self.head_ = header["columns"], header["head"] and Head(**header["head"])
        self.fingerprint_ = Fingerprint(**header["fingerprint"])
        self._require_same_model(str(path))

    def _restore_version_1(self, fingerprint: str | None, path: Any) -> None:
        """Read the model as format 1 did, so that the stored numbers keep their meaning."""
        form: Any = as_model(self.model)
        is_keras = hasattr(form, "version_1_fingerprint")
        if not is_keras or fingerprint not in (None, form.version_1_fingerprint()):
            raise InputError(
                f"{path} was fitted on another model. Load it with that model, or fit again."
            )
        layers = select_layers(form, self.input_shape_, self.layers_)
        self._adopt(form, [form.version_1_layer(layer) for layer in layers])
        if getattr(self, "pooling", "mean") and any(
            old.space != new.space for old, new in zip(self.layer_info_, layers, strict=True)
        ):
            message = f"{path} averages a channels-first layer over the wrong axes. Fit it again."
            warnings.warn(message, LatentbnWarning, stacklevel=4)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._transient()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "n_inputs_" in state and "fingerprint_" not in state:  # pickled by release 0.1
            self._restore_version_1(None, "The pickle")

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
