"""`analyze`: the whole method on a user's model, in one pass over the inputs."""

import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentbn import errors
from latentbn.atomic import write_text
from latentbn.decisions.classes import class_profiles
from latentbn.decisions.importance import importance
from latentbn.decisions.network import DecisionNetwork, deciding_layer
from latentbn.errors import InputError, LatentbnWarning, listed, spelt, warn
from latentbn.inputs.arrays import Inputs
from latentbn.models.fitted import MAX_NEURONS
from latentbn.models.forms import InputsLike, ModelLike, as_model, names_code, open_model
from latentbn.models.layers import raw_pixel_message, select_layers
from latentbn.models.protocol import Layer, Model
from latentbn.models.tap import ALL, Probes, Recording
from latentbn.monitor.accuracy import MIN_LABELS
from latentbn.monitor.monitor import MIN_FIT_INPUTS, Monitor
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.analyses import pairwise, sensitivity, sensitivity_floor
from latentbn.paper.extraction import require_storable
from latentbn.paper.intervals import encode
from latentbn.report import folder, sources
from latentbn.report.analysis_page import Findings, opening, render_report, shortcut_table
from latentbn.report.folder import Manifest
from latentbn.report.sources import Tokenizer, open_tokenizer
from latentbn.report.tiles import Words
from latentbn.storage import csv_text

HELD_OUT_SHARE = 0.25
MIN_CALIBRATION_INPUTS = 10
FINE_CALIBRATION_INPUTS = 100
MAX_RANKING_INPUTS = 500  # Resampling costs a forward pass per feature.
MAX_SENSITIVITY_INPUTS = 20_000
MAX_DECISION_INPUTS = 10_000
_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)


@contextmanager
def _kept_notes() -> Iterator[list[str]]:
    """Yield a list that holds the block's warnings once it ends, so the report can repeat them."""
    notes: list[str] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", LatentbnWarning)
            yield notes
    finally:
        for text, found in {str(it.message): it for it in caught}.items():
            if not issubclass(found.category, _FOR_DEVELOPERS):
                notes.append(text)
            if found.category is LatentbnWarning:
                warn(text)
            else:
                warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)


def _open(form: Model, x: Any, labels: Any, reading: dict[str, Any]) -> tuple[Model, Inputs]:
    """The clean inputs, and the model as it behaves on them."""
    inputs = sources.open_inputs(form, x, reading, labels=labels)
    form = form.tried_on(inputs)
    if message := raw_pixel_message(form, inputs):
        raise InputError(message)
    if inputs.columns:
        shown = listed(inputs.columns, 8)
        warn(f"The columns must be in the order that the model was trained on. Here: {shown}")
    return form, inputs


def _split(inputs: Inputs, held: Inputs | None, seed: int) -> tuple[Inputs, Inputs]:
    """The inputs to fit on, and those to calibrate on."""
    if held is None:
        order = np.random.default_rng(seed).permutation(len(inputs))
        rows, used = np.split(order, [round(HELD_OUT_SHARE * len(inputs))])
        if len(used) < MIN_FIT_INPUTS or len(rows) < MIN_CALIBRATION_INPUTS:
            least = MIN_FIT_INPUTS + MIN_CALIBRATION_INPUTS
            raise InputError(
                f"There are {len(inputs)} inputs in {inputs.source}. An analysis needs at least "
                f"{least}, and should have a thousand or more."
            )
        inputs, held = inputs.subset(np.sort(used)), inputs.subset(np.sort(rows))
        warn(
            f"The monitor is calibrated on {len(held):,} inputs held out from {inputs.source}. "
            "These should be new to the network: if it was trained on them, expect too many "
            f"alarms, and pass unseen inputs with {spelt('calibration=')}."
        )
    errors.require_count("The number of calibration inputs", len(held), MIN_CALIBRATION_INPUTS)
    if len(held) < FINE_CALIBRATION_INPUTS:
        warn(
            f"With {len(held)} calibration inputs, a single input's p-value is at least "
            f"1/{len(held) + 1}. A batch's can be lower."
        )
    return inputs, held


def _pooling(layers: Sequence[Layer], choice: str | None) -> str | None:
    if choice == "auto" and sum(layer.width(None) for layer in layers) > MAX_NEURONS:
        warn("The layers are too wide to flatten, so each channel is averaged over space.")
        return "mean"
    return "mean" if choice == "mean" else None


def _record(
    form: Model, fitting: Inputs, held: Inputs, layers: Sequence[str] | None, **settings: Any
) -> tuple[Abstraction, DecisionNetwork, list[Recording]]:
    """The one pass through the network. It fits the abstraction, and reads what the rest need."""
    chosen = select_layers(form, fitting.shape, layers)
    if settings["n_intervals"] is None:  # With more cells than inputs, most would hold one or none.
        most = len(fitting) ** (1 / (settings["n_features"] + 1))
        settings["n_intervals"] = int(np.clip(most, 2, 10))
    settings["pooling"] = _pooling(chosen, settings["pooling"])
    bn = Abstraction(form, [layer.name for layer in chosen], **settings)
    last = deciding_layer(form.layers(fitting.shape)) or chosen[-1]
    network = DecisionNetwork(form, [last.name], random_state=bn.random_state, head=bn.head)
    wanted: Probes = (*Monitor.probes(chosen), form.head(fitting.shape), *network.probes([last]))
    probes = tuple(dict.fromkeys(wanted))
    return bn, network, [bn.fit_and_record(fitting, probes), bn.record(held, probes)]


def _classes(
    inputs: Inputs, parts: Sequence[Recording], held: Recording, asked_for: bool
) -> tuple[np.ndarray | None, list[str] | None]:
    """The `held` inputs' classes. Their names come from all `parts`, as one may lack a class."""
    in_order = replace(inputs, index=np.concatenate([part.numbers(ALL) for part in parts]))
    predicted, sizes = zip(*(part.predicted() for part in parts), strict=True)
    _, names = sources.labelled_classes(
        in_order, np.concatenate(predicted), sizes[0], None, asked_for
    )
    return sources.labelled_classes(held, *held.predicted(), names, asked_for)


def _fit_monitor(
    bn: Abstraction, fitting: Recording, held: Recording, truth: np.ndarray | None
) -> Monitor:
    monitor = Monitor(bn.form_, bn.layers_, bn.random_state, bn.head).fit(fitting)
    known = np.empty(0) if truth is None else truth[truth >= 0]
    return monitor.calibrate(held, truth if len(known) >= MIN_LABELS and np.ptp(known) else None)


def _measure(
    bn: Abstraction, fitting: Recording, examples: Recording, per_class: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    counted, seed = fitting.at_most(MAX_SENSITIVITY_INPUTS, bn.random_state), bn.random_state
    return {
        "importance": importance(bn, examples, seed, x_fit=counted),
        "sensitivity": sensitivity(bn, counted),
        "sensitivity_floor": sensitivity_floor(bn, counted, random_state=seed),
        "pairwise": pairwise(bn, counted, seed),
        "class_importance": per_class,
    }


def _copy_model(model: Any, bn: Abstraction, scratch: Path) -> str | None:
    """The name of the model's copy, for a Keras model that loads with no code of its own."""
    if sources.is_path(model) and not names_code(model):
        name = "model.h5" if h5py.is_hdf5(model) else "model.keras"
        shutil.copyfile(model, scratch / name)
        return name
    copy = scratch / "model.keras"
    if bn.fingerprint_.form == "a Keras model":
        with (
            suppress(InputError, NotImplementedError, TypeError, ValueError),
            warnings.catch_warnings(action="ignore"),
        ):
            bn.form_.given.save(copy)
            if not as_model(open_model(copy)).difference(bn.fingerprint_, bn.input_shape_):
                return copy.name
    copy.unlink(missing_ok=True)
    return None


def _write(found: Findings, model: Any, reading: dict[str, Any], scratch: Path) -> Manifest:
    for name, table in found.tables.items():
        if isinstance(table.columns, pd.MultiIndex):
            table = table.set_axis([f"{layer}:{j}" for layer, j in table.columns], axis=1)
        write_text(scratch / f"{name}.csv", csv_text(table, index=True))
    write_text(scratch / "shortcuts.csv", csv_text(shortcut_table(found)))
    write_text(scratch / folder.REPORT, render_report(found))
    bn = found.bn
    bn.save(scratch / folder.ABSTRACTION)
    found.monitor.save(scratch / folder.MONITOR)
    found.network.save(scratch / folder.DECISION_NETWORK)
    codes = zip(encode(found.held.features(), bn.cuts_).T, bn.network_.sizes, strict=True)
    correct = None if found.truth is None else found.truth == found.logits.argmax(axis=1)
    calibration = {
        "n_inputs": len(found.held),
        "n_correct": None if correct is None else int(correct.sum()),
        "interval_counts": [np.bincount(c, minlength=size).tolist() for c, size in codes],
    }
    if found.truth is not None and found.truth.min() < 0:
        calibration["n_labels"] = int(np.sum(found.truth >= 0))
    copy, form = _copy_model(model, bn, scratch), bn.fingerprint_.form
    return Manifest(copy, reading, bn.columns_, form, found.class_names, calibration)


def analyze(
    model: ModelLike | str | Path,
    x: InputsLike | Path,
    out: str | Path,
    *,
    layers: Sequence[str] | None = None,
    calibration: InputsLike | Path | None = None,
    labels: ArrayLike | Path | None = None,
    calibration_labels: ArrayLike | Path | None = None,
    extraction: str = "pca",
    n_features: int = 3,
    n_intervals: int | None = None,
    pooling: str | None = "auto",
    head: str | int | None = None,
    random_state: int = 0,
    tokenizer: Tokenizer | str | Path | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Do what `latentbn analyze` does: write a report on a model, with all that `check` needs.

    Parameters
    ----------
    model
        A Keras model or its file, a PyTorch module, or None if `x` holds saved `Activations`.
        `file.py:function` runs that file, and takes the model that the function returns.
    x
        Clean inputs, or their file.
    out
        The folder to write.
    layers, extraction, n_features, head
        As for `Abstraction`.
    calibration
        Clean inputs that are new to the model, or their file. None holds out a quarter of `x`.
    labels, calibration_labels
        The true classes of `x` and of `calibration`, or their files. An unknown one is -1, NaN or
        empty. With them, `check` can estimate the accuracy of inputs that have none.
    n_intervals
        Intervals per feature. None is 2 to 10, by the number of inputs.
    pooling
        "none", "mean", or "auto", which averages over space only if the layers are too wide.
    random_state
        Seeds what is drawn at random.
    tokenizer
        For token inputs, so that the report shows words: anything with a method `decode`, a list
        with each token's word, or `file.py:function` that returns either.
    **reading
        The options of `load_inputs`, such as `scale`.

    Returns
    -------
    pandas.DataFrame
        The table of `importance`. The report is `report.html` in `out`. The table's
        `attrs["summary"]` has the report's opening sentences, and `attrs["shortcuts"]` a dict for
        each class that rests on one small fixed region.

    Examples
    --------
    >>> import latentbn as lb
    >>> hidden = np.random.default_rng(0).normal(size=(400, 4))
    >>> saved = lb.Activations({"hidden": hidden}, logits=hidden[:, :2])
    >>> table = lb.analyze(None, saved[:300], "analysis", calibration=saved[300:], n_features=1)
    >>> list(table.index), Path("analysis/report.html").exists()
    ([('hidden', 0)], True)
    """
    errors.require_count("random_state", random_state, 0, 2**32 - 1)
    errors.require_count("n_features", n_features, 1)
    errors.require_choice("pooling", pooling, ("auto", "none", "mean", None))
    grid = extraction, n_features, 2 if n_intervals is None else n_intervals
    Abstraction(None, None, *grid).check_settings()
    require_storable(extraction)
    reading, tokenizer = sources.given_options(reading), open_tokenizer(tokenizer)
    x, seed = sources.open_activations(x) if model is None else x, random_state
    form = as_model(open_model(model), head, x)
    folder.require_writable(Path(out))
    with _kept_notes() as notes:
        form, inputs = _open(form, x, labels, reading)
        reading |= sources.given_options({"scale": inputs.scale, "offset": inputs.offset})
        if calibration is not None:
            like = inputs.shape, inputs.columns
            calibration = sources.open_inputs(form, calibration, reading, *like, calibration_labels)

        bn, network, parts = _record(
            form, *_split(inputs, calibration, seed), layers, extraction=extraction, head=head,
            n_features=n_features, n_intervals=n_intervals, pooling=pooling, random_state=seed,
        )  # fmt: skip
        (fitting, held), asked_for = parts, labels is not None or calibration_labels is not None
        truth, names = _classes(inputs, parts[:1] if calibration else parts, held, asked_for)

        monitor = _fit_monitor(bn, fitting, held, truth)
        network.fit(fitting.at_most(MAX_DECISION_INPUTS, seed))

        examples, per_class = held.at_most(MAX_RANKING_INPUTS, seed), network.importance(held)
        per_class = per_class.set_axis(names or per_class.columns, axis=1)
        tables, logits = _measure(bn, fitting, examples, per_class), held.logits()
        profiles = class_profiles(network, held, logits.argmax(axis=1), seed, truth)
        found = Findings(
            _title(model, inputs), bn, monitor, held, logits, truth, names, examples, tables, notes,
            network, profiles, Words.of(network, tokenizer),
        )  # fmt: skip
    folder.write_folder(Path(out), partial(_write, found, model, reading), [])
    table = found.tables["importance"]
    table.attrs = {"summary": opening(found), "shortcuts": shortcut_table(found).to_dict("records")}
    return table


def _title(model: Any, inputs: Inputs) -> str:
    if model is None or sources.is_path(model):
        return Path(model or inputs.source).name
    return str(getattr(model, "name", type(model).__name__))
