"""Open what `analyze` and `check` are given, whether it is in a file or in memory."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from latentbn.errors import InputError, spelt, warn
from latentbn.inputs.arrays import Inputs, Shape
from latentbn.inputs.files import load_inputs, require_scaling
from latentbn.inputs.labels import class_numbers, read_labels
from latentbn.models.forms import call_code, names_code
from latentbn.models.protocol import Model
from latentbn.models.saved_activations import Activations, ActivationsInputs, ActivationsModel
from latentbn.report.folder import READING_TYPES


class Decoder(Protocol):
    """A tokenizer, such as one of Hugging Face's."""

    def decode(self, tokens: list[int], /) -> Any: ...


Tokenizer = Decoder | Sequence[str]


def open_tokenizer(given: Any) -> Any:
    """A tokenizer or a list of words, also from `file.py:function`."""
    found = call_code(given) if names_code(given) else given
    if not (found is None or hasattr(found, "decode") or isinstance(found, list | tuple)):
        raise InputError(
            f"{spelt('tokenizer')} must have a method decode, or be a list with each token's word, "
            f"or name a function that returns one as file.py:function; not {given!r}."
        )
    return found


def is_path(value: Any) -> bool:
    """Whether `value` names a file."""
    return isinstance(value, str | PathLike)


def open_activations(x: Any) -> Any:
    """The saved activations in a file, or `x` itself."""
    return ActivationsInputs(Activations.load(x), str(x)) if is_path(x) else x


def given_options(reading: dict[str, Any]) -> dict[str, Any]:
    """The reading options that were set, as JSON values."""
    if unknown := sorted(set(reading) - set(READING_TYPES)):
        known = ", ".join(READING_TYPES)
        raise InputError(f"There is no option {unknown[0]!r}. For reading: {known}.")
    plain = {name: np.asarray(value).tolist() for name, value in reading.items()}
    return {name: value for name, value in plain.items() if value is not None and value != []}


def open_inputs(
    form: Model,
    x: Any,
    reading: dict[str, Any],
    shape: Shape | None = None,
    columns: Sequence[str] | None = None,
    labels: Any = None,
    keep_gaps: bool = False,
) -> Inputs:
    """`x` as the model takes it, read with the options of `load_inputs`, and with its `labels`."""
    if isinstance(form, ActivationsModel):
        if reading:
            raise InputError(f"Saved activations are used as they are. Leave out {min(reading)}.")
        x = open_activations(x)
    elif is_path(x):
        declared = form.declared().image_shape if reading.get("resize") else None
        shape = shape or form.input_shape() or declared
        x = load_inputs(
            x, shape, columns=columns, keep_gaps=keep_gaps, slots=form.slots(), **reading
        )
    inputs = form.inputs(x, shape, columns)
    if inputs.scale is None and inputs.offset is None:
        require_scaling(reading.get("scale"), reading.get("offset"))
        inputs = replace(inputs, scale=reading.get("scale"), offset=reading.get("offset"))
        inputs = form.inputs(inputs, shape, columns)  # Inputs with parts refuse a scale.
    if labels is None:
        return inputs
    inputs.require_in_order(spelt("labels"))
    labels = read_labels(Path(labels), len(inputs)) if is_path(labels) else np.asarray(labels)
    if labels.shape[:1] != (len(inputs),):
        raise InputError(
            f"There are {len(inputs):,} inputs in {inputs.source}, but the labels have shape "
            f"{labels.shape}. Give one label per input, in the same order."
        )
    given, own = labels.astype(str), np.asarray(inputs.labels).astype(str)
    if given.ndim == own.ndim == 1 and sorted(given) == sorted(own) and (given != own).any():
        raise InputError(
            f"The labels that come with {inputs.source} are those that were given, but in another "
            f"order, as after a shuffle. Leave out {spelt('labels=')}."
        )
    stored = np.zeros((len(inputs.stored), *labels.shape[1:]), labels.dtype)
    stored[inputs.numbers(slice(None))] = labels
    return replace(inputs, stored_labels=stored)


def labelled_classes(
    inputs: Inputs,
    predicted: np.ndarray,
    n_classes: int,
    names: Sequence[str] | None,
    asked_for: bool,
    numbered: bool = False,
) -> tuple[np.ndarray | None, list[str] | None]:
    """The inputs' class numbers, with -1 for a label that has not arrived, and the classes' names.

    Labels that merely came with the inputs are dropped, with a note, if they do not fit the model.
    """
    known = list(names) if names else None
    if inputs.labels is None:
        return None, known
    try:
        numbers, found = class_numbers(inputs.labels, predicted, n_classes, names, numbered)
    except InputError as error:
        if asked_for:
            raise
        warn(f"No accuracy is shown. {error}")
        return None, known
    return numbers if numbers.max() >= 0 else None, known or found
