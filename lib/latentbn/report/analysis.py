"""The whole method on a user's files, written to one folder."""

import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.features import MAX_NEURONS, n_neurons
from latentbn.analysis.importance import importance
from latentbn.analysis.monitor import MIN_FIT_INPUTS, Monitor
from latentbn.analysis.paper import pairwise, sensitivity
from latentbn.errors import InputError, LatentbnWarning, require_count
from latentbn.inputs.arrays import Inputs
from latentbn.inputs.csv_output import csv_text
from latentbn.inputs.files import load_inputs
from latentbn.models.keras.loading import load_model
from latentbn.models.keras.tracing import (
    input_shape,
    model_inputs,
    raw_pixel_message,
    select_layers,
)
from latentbn.report import folder
from latentbn.report.page import render_report

HELD_OUT_SHARE = 0.25
MIN_CALIBRATION_INPUTS = 10
FINE_CALIBRATION_INPUTS = 100
MAX_RANKING_INPUTS = 500  # Resampling costs a forward pass per feature.
MAX_SENSITIVITY_INPUTS = 20_000


@dataclass(frozen=True)
class Options:
    """The choices of `latentbn analyze`."""

    layers: list[str] | None
    extraction: str
    n_features: int
    n_intervals: int | None
    pooling: str
    seed: int


def _held_out(inputs: Inputs, seed: int) -> tuple[Inputs, Inputs]:
    order = np.random.default_rng(seed).permutation(len(inputs))
    held, used = np.split(order, [round(HELD_OUT_SHARE * len(inputs))])
    if len(used) < MIN_FIT_INPUTS or len(held) < MIN_CALIBRATION_INPUTS:
        least = MIN_FIT_INPUTS + MIN_CALIBRATION_INPUTS
        raise InputError(
            f"There are {len(inputs)} inputs in {inputs.source}. An analysis needs at least "
            f"{least}, and should have a thousand or more."
        )
    return inputs.subset(np.sort(used)), inputs.subset(np.sort(held))


def _abstraction(model: Any, fitting: Inputs, options: Options) -> Abstraction:
    layers = select_layers(model, fitting.shape, options.layers)
    too_wide = sum(n_neurons(layer, None) for layer in layers) > MAX_NEURONS
    pooled = options.pooling == "mean" or (options.pooling == "auto" and too_wide)
    if pooled and options.pooling == "auto":
        message = "The layers are too wide to flatten, so each channel is averaged over space."
        warnings.warn(message, LatentbnWarning, stacklevel=2)
    require_count("--features", options.n_features, 1)
    # With more table cells than inputs, most cells would hold one input or none.
    affordable = int(np.clip(len(fitting) ** (1 / (options.n_features + 1)), 2, 10))
    return Abstraction(
        model,
        [layer.name for layer in layers],
        options.extraction,
        options.n_features,
        affordable if options.n_intervals is None else options.n_intervals,
        pooling="mean" if pooled else None,
        random_state=options.seed,
    )


def _read(
    model: Any, data: str, calibration: str | None, seed: int, reading: dict[str, Any]
) -> tuple[Inputs, Inputs]:
    """The inputs to fit on and those to calibrate on."""
    inputs = model_inputs(model, load_inputs(data, input_shape(model), **reading))
    if message := raw_pixel_message(model, inputs):
        raise InputError(message)
    if inputs.columns:
        shown = ", ".join(inputs.columns[:8]) + ", ..." * (len(inputs.columns) > 8)
        message = f"The columns must be in the order that the model was trained on. Here: {shown}"
        warnings.warn(message, LatentbnWarning, stacklevel=2)
    if calibration is None:
        fitting, held = _held_out(inputs, seed)
        message = (
            f"The monitor is calibrated on {len(held):,} inputs held out from {data}. These should "
            "be new to the network: if it was trained on them, expect too many alarms, and pass "
            "unseen inputs with --calibration."
        )
        warnings.warn(message, LatentbnWarning, stacklevel=2)
    else:
        fitting, held = (
            inputs,
            load_inputs(calibration, inputs.shape, columns=inputs.columns, **reading),
        )
        require_count("The number of calibration inputs", len(held), MIN_CALIBRATION_INPUTS)
    if len(held) < FINE_CALIBRATION_INPUTS:
        message = f"With {len(held)} calibration inputs, no p-value can be below 1/{len(held) + 1}."
        warnings.warn(message, LatentbnWarning, stacklevel=2)
    return fitting, held


def _write_tables(tables: dict[str, pd.DataFrame], target: Path) -> None:
    for name, table in tables.items():
        if isinstance(table.columns, pd.MultiIndex):
            table = table.set_axis([f"{layer}:{j}" for layer, j in table.columns], axis=1)
        (target / f"{name}.csv").write_text(csv_text(table, index=True), encoding="utf-8")


def analyze(
    model_file: Path,
    data: str,
    calibration: str | None,
    out: Path,
    options: Options,
    reading: dict[str, Any],
) -> pd.DataFrame:
    """Write the analysis to `out` and return the importance table."""
    require_count("--seed", options.seed, 0, 2**32 - 1)
    model = load_model(model_file)
    model_name = "model.h5" if h5py.is_hdf5(model_file) else "model.keras"
    folder.require_free(out, model_file, model_name)
    with folder.staged(out) as scratch:
        with warnings.catch_warnings(record=True) as caught:  # The report repeats them.
            warnings.simplefilter("always", LatentbnWarning)
            fitting, held = _read(model, data, calibration, options.seed, reading)
            bn = _abstraction(model, fitting, options)
            monitor = Monitor(model, bn.layers, options.seed)
            bn.fit(fitting)
            monitor.fit(fitting).calibrate(held)
            examples = held.at_most(MAX_RANKING_INPUTS, options.seed)
            counted = fitting.at_most(MAX_SENSITIVITY_INPUTS, options.seed)
            tables = {
                "importance": importance(bn, examples, options.seed, x_fit=counted),
                "sensitivity": sensitivity(bn, counted),
                "pairwise": pairwise(bn, counted, options.seed),
            }
        notes = list(dict.fromkeys(str(w.message) for w in caught if w.category is LatentbnWarning))
        for note in notes:
            warnings.warn(note, LatentbnWarning, stacklevel=2)
        _write_tables(tables, scratch)
        page = render_report(model_file.name, bn, monitor, examples, tables, notes)
        (scratch / folder.REPORT).write_text(page, encoding="utf-8")
        bn.save(scratch / folder.ABSTRACTION)
        monitor.save(scratch / folder.MONITOR)
        shutil.copyfile(model_file, scratch / model_name)
        columns = list(fitting.columns) if fitting.columns else None
        folder.Manifest(model_name, reading["scale"], reading["resize"], columns).write(scratch)
    return tables["importance"]
