"""What the objects that are fitted to a model have in common."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from latentbn.errors import InputError, RejectedError, warn
from latentbn.inputs.arrays import ALL, SCALE_SAMPLE_ROWS, Inputs, warn_if_rescaled
from latentbn.inputs.parts import Packed
from latentbn.models import earlier
from latentbn.models.forms import InputsLike, ModelLike, as_model, tried
from latentbn.models.heads import Head
from latentbn.models.layers import raw_pixel_message, select_layers
from latentbn.models.protocol import Fingerprint, Layer, Model, Probe
from latentbn.models.runnable import RunnableModel
from latentbn.models.tap import Recording
from latentbn.storage import Arrays, read_archive, write_archive

_TF32_NOTE = (
    "On this GPU, float32 products may be rounded to TF32, which can move an input across a cut. "
    "Set NVIDIA_TF32_OVERRIDE=0 in the environment before Python starts."
)
MAX_NEURONS = 200_000
ACTIVATION_BUDGET_BYTES = 1_600_000_000


class FittedToModel(ABC):
    """Remembers the model and the form of the inputs at fitting, and holds later use to both.

    Whatever depends on the running model is a `cached_property`, and is not pickled.
    """

    _file_kind: ClassVar[str]
    model: ModelLike
    head: str | int | None = None
    head_: Head | None = None  # set by those that read the model's decisions
    columns_: list[str] | None = None
    _stamp: bytes | None = None

    def _begin_fit(self, x: Any, names: Any, least: int) -> tuple[Model, Inputs, list[Layer]]:
        form, inputs = tried(self.model, x, self.head)
        if len(inputs) < least:
            raise InputError(f"Fitting needs at least {least} inputs, and should have hundreds.")
        layers = select_layers(form, inputs.shape, names)
        coarse = isinstance(form, RunnableModel) and form.rounds_coarsely()
        for message in filter(None, [raw_pixel_message(form, inputs), coarse and _TF32_NOTE]):
            warn(str(message))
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
        form = form.as_fitted(self.fingerprint_, self.input_shape_)
        try:
            difference = form.difference(self.fingerprint_, self.input_shape_)
        except InputError as error:
            difference = str(error).rstrip(".")
        if difference:
            raise InputError(
                f"{what} was fitted on another model: {difference}. Use the model as it was at "
                "fitting, or fit again."
            )
        if isinstance(form, RunnableModel):  # Names are not fingerprinted.
            with suppress(RejectedError):  # of made-up inputs; then the first real ones will tell
                select_layers(form, self.input_shape_, self.layers_)
        self._bind(form)

    def checked_inputs(self, x: InputsLike) -> Inputs:
        """Bring inputs to the form of those at fitting, with a warning if their scale is another.

        A model that has changed since fitting is refused.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        Inputs
            The same rows, read in batches as they are needed.
        """
        self._require_fitted()
        if isinstance(x, Recording) and getattr(self, "form_", None):  # It was checked when made.
            self._try_if_untried(x)
            return x
        self._require_same_model(f"This {type(self).__name__}")
        inputs = self.form_.inputs(x, self.input_shape_, self.columns_)
        self._try_if_untried(inputs)
        if isinstance(self.form_, RunnableModel) and inputs.packing:
            self.form_.require_own_output(inputs)
            _warn_if_padded_otherwise(self.form_, inputs, self.input_shape_)
        warn_if_rescaled(inputs, self.magnitude_)
        return inputs

    def _try_if_untried(self, inputs: Inputs) -> None:
        """A file of release 0.2 has no rows to try the model on, so the first inputs serve."""
        if isinstance(self.form_, RunnableModel) and self.form_.examples is None:
            self._bind(self.form_.tried_on(inputs))

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, without the model."""
        names = list(inspect.signature(type(self)).parameters)[1:]
        return {name: getattr(self, name) for name in names}

    @abstractmethod
    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        """What a file holds beyond the shared header: more header entries, and arrays."""

    @abstractmethod
    def _restore_parts(self, header: dict[str, Any], arrays: Arrays) -> None:
        """The inverse of `_stored`."""

    def save(self, path: str | Path) -> None:
        """Write one file of plain arrays and JSON, with the model's fingerprint but not the model.

        Parameters
        ----------
        path
            The file to write. One that exists is replaced.
        """
        self._require_fitted()
        header = {
            "fingerprint": {k: v for k, v in vars(self.fingerprint_).items() if k != "rows"},
            "settings": self.settings(),
            "layers": self.layers_,
            "layer_shapes": [layer.shape for layer in self.layer_info_],
            "channel_axes": [layer.channel_axis for layer in self.layer_info_],
            "head": self.head_ and asdict(self.head_),
            "input_shape": self.input_shape_,
            "parts": getattr(self.input_shape_, "parts", None),
            "columns": self.columns_,
            "magnitude": self.magnitude_,
            "n_inputs": self.n_inputs_,
        }
        own, arrays = self._stored()
        if self.fingerprint_.rows is not None:
            arrays["fingerprint_rows"] = self.fingerprint_.rows
        write_archive(path, self._file_kind, header | own, arrays)

    @classmethod
    def load(cls, path: str | Path, model: ModelLike) -> Self:
        """Read what `save` wrote.

        Parameters
        ----------
        path
            The file.
        model
            The model that it was fitted on. Any other is refused.

        Returns
        -------
        Self
            The fitted object.
        """
        with read_archive(path, cls._file_kind) as (header, arrays):
            fitted = cls(**header["settings"] | {"model": model})
            fitted._restore(header, arrays.get("fingerprint_rows"), path)
            fitted._restore_parts(header, arrays)
        return fitted

    def _restore(self, header: dict[str, Any], rows: np.ndarray | None, path: Any) -> None:
        self.layers_, self.input_shape_ = header["layers"], tuple(header["input_shape"])
        if header.get("parts"):
            self.input_shape_ = Packed(header["parts"])
        self.magnitude_, self.n_inputs_ = header["magnitude"], header["n_inputs"]
        if header["version"] == 1:
            self._restore_version_1(header["fingerprint"], path)
            return
        stored = zip(self.layers_, header["layer_shapes"], header["channel_axes"], strict=True)
        self.layer_info_ = [Layer(name, tuple(shape), axis) for name, shape, axis in stored]
        self.columns_, self.head_ = header["columns"], header["head"] and Head(**header["head"])
        self.fingerprint_ = Fingerprint(**header["fingerprint"], rows=rows)
        self._require_same_model(str(path))

    def _restore_version_1(self, fingerprint: str | None, path: Any) -> None:
        form = as_model(self.model)
        self._adopt(form, earlier.format_1_layers(self, form, fingerprint, path))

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


def _warn_if_padded_otherwise(model: RunnableModel, inputs: Inputs, fitted: Any) -> None:
    """Name the padding, if it is another than at fitting and moves the model's output."""
    if not (inputs.packing and inputs.packing.mask and model.examples):
        return
    new: Any = inputs.packing, np.nan_to_num(inputs.at_most(SCALE_SAMPLE_ROWS, 0).values(ALL))
    old: Any = model.examples[:2]
    now, before = (
        f"to {own.mask.shape[0]} steps"
        + (" on the left" if shape.padding(rows)[:, 0].any() else "")
        for own, (shape, rows) in ((new[0], new), (fitted, old))
    )
    if now != before and (model.is_moved_by_padding(*new) or model.is_moved_by_padding(*old)):
        warn(
            f"Padding changes this model's output. These inputs are padded {now}, and those at "
            f"fitting {before}, which alone can look like a shift. Pad them as at fitting."
        )


def fitting_rows(
    probes: Sequence[Probe], n_inputs: int, extra_width: int, rng: np.random.Generator
) -> np.ndarray | None:
    """None if all inputs' activations fit in the memory budget, else a sample that does."""
    width = sum(probe.layer.width(probe.pooling) for probe in probes)
    if width > MAX_NEURONS:
        remedy = "narrower layers" if probes[0].pooling else '`pooling="mean"`'
        raise InputError(
            f"The layers {', '.join(dict.fromkeys(probe.layer.name for probe in probes))} have "
            f"{width:,} neurons, over the limit of {MAX_NEURONS:,}. Use {remedy}."
        )
    most = ACTIVATION_BUDGET_BYTES // (4 * (width + extra_width))
    return None if n_inputs <= most else np.sort(rng.choice(n_inputs, most, replace=False))
