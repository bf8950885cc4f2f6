"""`analyze`: the whole method on a user's model, in one pass over the inputs."""

import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.classes import class_profiles
from latentbn.analysis.decision_network import DecisionNetwork, deciding_layer
from latentbn.analysis.features import MAX_NEURONS
from latentbn.analysis.importance import importance
from latentbn.analysis.monitor import MIN_FIT_INPUTS, Monitor
from latentbn.analysis.paper import pairwise, sensitivity
from latentbn.errors import InputError, LatentbnWarning, listed, require_choice, require_count
from latentbn.inputs.arrays import Inputs
from latentbn.inputs.csv_output import csv_text
from latentbn.models.forms import as_model
from latentbn.models.heads import Head
from latentbn.models.layers import raw_pixel_message, select_layers
from latentbn.models.protocol import Layer, Model, Probe
from latentbn.models.recording import recorded
from latentbn.models.tap import Tap
from latentbn.report import folder, sources
from latentbn.report.findings import Findings
from latentbn.report.manifest import Manifest
from latentbn.report.page import render_report

HELD_OUT_SHARE = 0.25
MIN_CALIBRATION_INPUTS = 10
FINE_CALIBRATION_INPUTS = 100
MAX_RANKING_INPUTS = 500  # Resampling costs a forward pass per feature.
MAX_SENSITIVITY_INPUTS = 20_000
MAX_DECISION_INPUTS = 10_000


def _note(message: str) -> None:
    warnings.warn(message, LatentbnWarning, stacklevel=3)


@contextmanager
def _kept_notes() -> Iterator[list[str]]:
    """Yield a list that holds the block's warnings once it ends, so the report can repeat them."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LatentbnWarning)
        yield notes
    notes += dict.fromkeys(str(w.message) for w in caught if w.category is LatentbnWarning)
    for note in notes:
        warnings.warn(note, LatentbnWarning, stacklevel=4)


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
        _note(
            f"The monitor is calibrated on {len(held):,} inputs held out from {inputs.source}. "
            "These should be new to the network: if it was trained on them, expect too many "
            "alarms, and pass unseen inputs with --calibration."
        )
    require_count("The number of calibration inputs", len(held), MIN_CALIBRATION_INPUTS)
    if len(held) < FINE_CALIBRATION_INPUTS:
        _note(f"With {len(held)} calibration inputs, no p-value is below 1/{len(held) + 1}.")
    return inputs, held


def _pooling(layers: Sequence[Layer], choice: str | None) -> str | None:
    require_choice("pooling", choice, ("auto", "none", "mean", None))
    if choice == "auto" and sum(layer.width(None) for layer in layers) > MAX_NEURONS:
        _note("The layers are too wide to flatten, so each channel is averaged over space.")
        return "mean"
    return "mean" if choice == "mean" else None


def _check_inputs(form: Model, inputs: Inputs) -> None:
    if message := raw_pixel_message(form, inputs):
        raise InputError(message)
    if inputs.columns:
        shown = listed(inputs.columns, 8)
        _note(f"The columns must be in the order that the model was trained on. Here: {shown}")


def _findings(
    title: str,
    bn: Abstraction,
    network: DecisionNetwork,
    inputs: Inputs,
    fitting: Inputs,
    held: Inputs,
    labels_asked_for: bool,
    notes: list[str],
) -> Findings:
    seed = bn.random_state
    monitor = Monitor(bn.form_, bn.layers_, seed, bn.head).fit(fitting).calibrate(held)
    logits_of = Tap(bn.form_, inputs.shape, [monitor.head_]).read
    # The held-out part alone may lack a class.
    _, names = sources.true_classes(inputs, logits_of(inputs)[0], None, labels_asked_for)
    (logits,) = logits_of(held)
    truth, names = sources.true_classes(held, logits, names, labels_asked_for)
    examples = held.at_most(MAX_RANKING_INPUTS, seed)
    counted = fitting.at_most(MAX_SENSITIVITY_INPUTS, seed)
    tables = {
        "importance": importance(bn, examples, seed, x_fit=counted),
        "sensitivity": sensitivity(bn, counted),
        "pairwise": pairwise(bn, counted, seed),
    }
    network.fit(fitting.at_most(MAX_DECISION_INPUTS, seed))
    per_class = network.importance(held)
    tables["class_importance"] = per_class.set_axis(names or per_class.columns, axis=1)
    profiles = class_profiles(network, held, logits.argmax(axis=1), seed)
    return Findings(
        title, bn, monitor, held, logits, truth, names, examples, tables, notes, network, profiles
    )


def _copy_model(model: Any, bn: Abstraction, scratch: Path) -> str | None:
    """The name of the model's copy, for a Keras model that loads with no code of its own."""
    if sources.is_path(model):
        name = "model.h5" if h5py.is_hdf5(model) else "model.keras"
        return shutil.copyfile(model, scratch / name).name
    copy = scratch / "model.keras"
    if hasattr(bn.form_, "logits_function"):
        with (
            suppress(InputError, NotImplementedError, TypeError, ValueError),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            bn.form_.given.save(copy)
            again = as_model(sources.open_model(copy)).fingerprint(bn.input_shape_)
            if not bn.fingerprint_.difference(again):
                return copy.name
    copy.unlink(missing_ok=True)
    return None


def _write(found: Findings, model: Any, scratch: Path) -> Manifest:
    for name, table in found.tables.items():
        if isinstance(table.columns, pd.MultiIndex):
            table = table.set_axis([f"{layer}:{j}" for layer, j in table.columns], axis=1)
        (scratch / f"{name}.csv").write_text(csv_text(table, index=True), encoding="utf-8")
    (scratch / folder.REPORT).write_text(render_report(found), encoding="utf-8")
    bn = found.bn
    bn.save(scratch / folder.ABSTRACTION)
    found.monitor.save(scratch / folder.MONITOR)
    found.network.save(scratch / folder.DECISION_NETWORK)
    codes = zip(bn.transform(found.held).T, bn.network_.sizes, strict=True)
    correct = None if found.truth is None else found.truth == found.logits.argmax(axis=1)
    calibration = {
        "n_inputs": len(found.held),
        "n_correct": None if correct is None else int(correct.sum()),
        "interval_counts": [np.bincount(c, minlength=size).tolist() for c, size in codes],
    }
    copy = _copy_model(model, bn, scratch)
    return Manifest(copy, {}, bn.columns_, bn.fingerprint_.form, found.class_names, calibration)


def analyze(
    model: Any,
    x: Any,
    out: str | Path,
    *,
    layers: Sequence[str] | None = None,
    calibration: Any = None,
    labels: Any = None,
    calibration_labels: Any = None,
    extraction: str = "pca",
    n_features: int = 3,
    n_intervals: int | None = None,
    pooling: str | None = "auto",
    head: str | None = None,
    random_state: int = 0,
    **reading: Any,
) -> pd.DataFrame:
    """Do what `latentbn analyze` does: write a report to the folder `out`, with all that `check`
    needs. Return the importance table.

    `model` is a Keras model or its file, a PyTorch module, or None if `x` holds `Activations`.
    `x` and `calibration` are clean inputs or their files, and `reading` has the options of
    `load_inputs`. By default a quarter of `x` is held out for calibration.
    """
    require_count("--seed", random_state, 0, 2**32 - 1)
    require_count("--features", n_features, 1)
    out, reading, seed = Path(out), sources.given_options(reading), random_state
    x = sources.open_activations(x) if model is None else x
    form = as_model(sources.open_model(model), head, x)
    with folder.staged(out):
        pass  # A folder that cannot be written should stop us now, not after the work.
    with _kept_notes() as notes:
        inputs = sources.open_inputs(form, x, reading, labels=labels)
        reading |= sources.given_options({"scale": inputs.scale, "offset": inputs.offset})
        _check_inputs(form, inputs)
        if calibration is not None:
            like = inputs.shape, inputs.columns
            calibration = sources.open_inputs(form, calibration, reading, *like, calibration_labels)
        chosen = select_layers(form, inputs.shape, layers)
        probes: list[Probe | Head] = [*Monitor.probes(chosen), form.head(inputs.shape)]
        last = deciding_layer(form.layers(inputs.shape)) or chosen[-1]
        network = DecisionNetwork(form, [last.name], random_state=seed, head=head)
        probes += network.probes([last])
        inputs = recorded(inputs, probes)
        fitting, held = _split(inputs, calibration and recorded(calibration, probes), seed)
        if n_intervals is None:  # With more cells than inputs, most would hold one or none.
            n_intervals = int(np.clip(len(fitting) ** (1 / (n_features + 1)), 2, 10))
        names = [layer.name for layer in chosen]
        bn = Abstraction(
            form,
            names,
            extraction,
            n_features,
            n_intervals,
            pooling=_pooling(chosen, pooling),
            random_state=seed,
            head=head,
        )
        bn.fit(fitting).features(held)  # This runs the network; the recordings serve the rest.
        asked_for = labels is not None or calibration_labels is not None
        found = _findings(
            _title(model, inputs), bn, network, inputs, fitting, held, asked_for, notes
        )
    with folder.staged(out) as scratch:
        folder.commit(scratch, out, replace(_write(found, model, scratch), reading=reading))
    return found.tables["importance"]


def _title(model: Any, inputs: Inputs) -> str:
    if model is None or sources.is_path(model):
        return Path(model or inputs.source).name
    return str(getattr(model, "name", type(model).__name__))
