"""Open what `analyze` and `check` are given, whether it is in a file or in memory."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from latentbn.errors import InputError, warn
from latentbn.inputs.arrays import Inputs, Shape
from latentbn.inputs.files import load_inputs, require_scaling
from latentbn.inputs.label_files import matched, read_labels
from latentbn.inputs.labels import ABSENT, MisfitError, Names, class_numbers, flat_labels, unmasked
from latentbn.inputs.numpy_files import split_key
from latentbn.inputs.parts import LABEL_NAMES
from latentbn.inputs.tables import read_table
from latentbn.models.forms import call_code, names_code
from latentbn.models.protocol import Model
from latentbn.models.saved_activations import Activations, ActivationsInputs, ActivationsModel
from latentbn.models.tap import Recording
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
            f"tokenizer must have a method decode, or be a list with each token's word, "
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
    keep_gaps: bool = False,
) -> Inputs:
    """`x` as the model takes it, read with the options of `load_inputs`."""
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
    return inputs


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """An index becomes a column, unless it merely counts."""
    counts = pd.api.types.is_integer_dtype(table.index) and table.index.name is None
    return table if counts or table.index.name in table else table.reset_index()


def _ids(x: Any, inputs: Inputs, reading: dict[str, Any]) -> pd.DataFrame:
    """The columns of a table of inputs that are no features, and that tell its rows apart."""
    if isinstance(x, pd.DataFrame):
        table = _with_index(x).rename(columns=str)
    elif inputs.name(0).startswith("line ") and Path(inputs.source).is_file():
        with warnings.catch_warnings(action="ignore"):  # They were given at the first reading.
            options = {name: reading.get(name) for name in ("decimal", "header", "encoding")}
            table = read_table(inputs.source, **options).iloc[inputs.numbers(slice(None))]
    else:
        return pd.DataFrame()
    used = {name.lower() for name in inputs.columns or ()} | LABEL_NAMES
    spare = table[[name for name in table if name.lower() not in used]].select_dtypes(None, float)
    return spare[[name for name in spare if spare[name].is_unique]]


def labelled(
    inputs: Inputs, x: Any, labels: Any, reading: dict[str, Any], class_names: Names
) -> tuple[Inputs, pd.DataFrame]:
    """`inputs`, which came from `x`, with `labels`; and any other columns that those came with.

    None keeps the labels that came with the inputs, and False drops them.
    """
    others, source = pd.DataFrame(), str(labels) if is_path(labels) else "the table of labels"
    if labels is None or labels is False:
        return inputs if labels is None else replace(inputs, stored_labels=None), others
    inputs.require_in_order("`labels`")
    labels = read_labels(labels, len(inputs)) if is_path(labels) else labels
    if isinstance(labels, dict):
        labels = pd.Series(labels).rename_axis("row")
    labels = labels.to_frame("label") if isinstance(labels, pd.Series) else labels
    if isinstance(labels, pd.DataFrame):
        names, ids = list(map(inputs.name, range(len(inputs)))), partial(_ids, x, inputs, reading)
        labels, others = matched(_with_index(labels), source, names, cache(ids), class_names)
    labels = unmasked(labels)
    if labels.shape[:1] != (len(inputs),):
        raise InputError(
            f"There are {len(inputs):,} inputs in {inputs.source}, but the labels have shape "
            f"{labels.shape}. Give one label per input, in the same order."
        )
    given, own = labels.astype(str), np.asarray(inputs.labels).astype(str)
    if given.ndim == own.ndim == 1 and sorted(given) == sorted(own) and (given != own).any():
        raise InputError(
            f"The labels that come with {inputs.source} are those that were given, but in another "
            f"order, as after a shuffle. Leave out `labels=`."
        )
    stored = np.zeros((len(inputs.stored), *labels.shape[1:]), labels.dtype)
    stored[inputs.numbers(slice(None))] = labels
    return replace(inputs, stored_labels=stored), others


def true_classes(
    parts: Sequence[Recording], names: Names, needed: bool, numbered: bool | None = None
) -> tuple[list[np.ndarray], Names]:
    """Each part's class numbers, and the classes' names, which one part alone may not show.

    Labels that merely came with the inputs are left out if they name other classes, unless they
    are `needed`. `numbered` is as for `class_numbers`, or None for clean inputs, whose labels must
    fit the model.
    """
    predictions, (n_classes, *_) = zip(*(part.predicted() for part in parts), strict=True)
    truth = np.full(sum(map(len, parts)), ABSENT)
    try:
        labels = np.concatenate([flat_labels(part.labels, len(part), n_classes) for part in parts])
        truth, names = class_numbers(
            labels, np.concatenate(predictions), n_classes, names, bool(numbered)
        )
    except InputError as error:
        if needed or (isinstance(error, MisfitError) and numbered is None):
            raise
        warn(f"No accuracy is shown. {error}")
    return np.split(truth, np.cumsum(list(map(len, parts)))[:-1]), names


def files_of(*given: Any) -> list[Path]:
    """The files that some inputs, labels or a model came from. Code may import its neighbours."""
    files: list[Path] = []
    for one in given:
        path = one.source if isinstance(one, Inputs) else one
        if isinstance(one, Inputs) and one.names and Path(path).is_dir():
            files += [Path(path, name) for name in one.names]
        elif names_code(path):
            files += Path(path).parent.glob("*.py")
        elif is_path(path):
            files.append(Path(split_key(path)[0]))
    return [file for file in files if file.is_file()]


def without_folders(text: str, *given: Any) -> str:
    """The text with only the last part of each path among `given`, for a page that is shared."""
    paths = [it.source if isinstance(it, Inputs) else it for it in given]
    spellings = {way for it in filter(is_path, paths) for way in (str(it), str(Path(it)))}
    for path in sorted(spellings, key=len, reverse=True):
        text = text.replace(path, Path(path).name) if Path(path).name else text
    return text
