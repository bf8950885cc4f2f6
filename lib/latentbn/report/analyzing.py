"""`analyze`: the whole method on a user's model, in one pass over the inputs."""

import re
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
from latentbn.errors import InputError, LatentbnWarning, listed, warn
from latentbn.inputs.arrays import Inputs
from latentbn.inputs.labels import MIN_LABELS, Names, cell_text, require_fit
from latentbn.models.fitted import MAX_NEURONS
from latentbn.models.forms import InputsLike, ModelLike, as_model, names_code, open_model
from latentbn.models.layers import raw_pixel_message, select_layers
from latentbn.models.protocol import Model
from latentbn.models.tap import Probes, Recording
from latentbn.monitor.monitor import MIN_FIT_INPUTS, Monitor
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.extraction import require_storable
from latentbn.paper.pairwise import pairwise
from latentbn.paper.sensitivity import sensitivity, sensitivity_floor
from latentbn.report import folder, sources
from latentbn.report.analysis_page import Findings, opening, render_report, shortcut_table
from latentbn.report.folder import Manifest
from latentbn.report.html import Words
from latentbn.report.sources import Tokenizer, open_tokenizer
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


def _class_names(form: Model, shape: tuple[int, ...], given: Any) -> list[str] | None:
    """Those that were given, or else those that the model declares."""
    n_classes, declared = form.n_classes(shape), form.declared().class_names or []
    if given is None:  # ImageNet has two classes called crane.
        names = [f"{it} ({i})" if declared.count(it) > 1 else it for i, it in enumerate(declared)]
        return names if len(names) == n_classes else None
    given = [given[key] for key in sorted(given, key=int)] if isinstance(given, dict) else given
    names = list(map(cell_text, np.ravel(given)))
    if "" in names or not len(set(names)) == len(names) == n_classes:
        raise InputError(
            f"The model has {n_classes} classes, so `class_names` needs as many different "
            f"names, in its order; not {listed([*map(repr, names)], 12)}."
        )
    return names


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
            f"alarms, and pass unseen inputs with `calibration=`."
        )
    errors.require_count("The number of calibration inputs", len(held), MIN_CALIBRATION_INPUTS)
    if len(held) < FINE_CALIBRATION_INPUTS:
        warn(
            f"With {len(held)} calibration inputs, a single input's p-value is at least "
            f"1/{len(held) + 1}. A batch's can be lower."
        )
    return inputs, held


def _record(
    form: Model, fitting: Inputs, held: Inputs, layers: Sequence[str] | None, **settings: Any
) -> tuple[Abstraction, DecisionNetwork, list[Recording]]:
    """The one pass through the network. It fits the abstraction, and reads what the rest need."""
    chosen = select_layers(form, fitting.shape, layers)
    if settings["n_intervals"] is None:  # With more cells than inputs, most would hold one or none.
        most = len(fitting) ** (1 / (settings["n_features"] + 1))
        settings["n_intervals"] = int(np.clip(most, 2, 10))
    if settings["pooling"] == "auto" and sum(layer.width(None) for layer in chosen) > MAX_NEURONS:
        warn("The layers are too wide to flatten, so each channel is averaged over space.")
        settings["pooling"] = "mean"
    settings["pooling"] = "mean" if settings["pooling"] == "mean" else None
    bn = Abstraction(form, [layer.name for layer in chosen], **settings)
    last = deciding_layer(form.layers(fitting.shape)) or chosen[-1]
    network = DecisionNetwork(form, [last.name], random_state=bn.random_state, head=bn.head)
    wanted: Probes = (*Monitor.probes(chosen), form.head(fitting.shape), *network.probes([last]))
    probes = tuple(dict.fromkeys(wanted))
    return bn, network, [bn.fit_and_record(fitting, probes), bn.record(held, probes)]


def _classes(
    parts: Sequence[Recording], names: Names, names_given: bool, asked_for: bool
) -> tuple[list[np.ndarray], Names]:
    """Each part's true classes, and their names. Labels that the model does not fit are refused."""
    try:
        truths, names = sources.true_classes(parts, names, asked_for or bool(names))
    except InputError:
        if names_given or not names:
            raise
        # The labels may spell the classes in another way than the model declares.
        truths, found = sources.true_classes(parts, None, asked_for)
        names = found or names
    predictions = [part.predicted()[0] for part in parts]
    require_fit(np.concatenate(truths), np.concatenate(predictions), names)
    require_fit(truths[-1], predictions[-1], names)  # They may have a file of their own.
    if (columns := parts[0].columns) and truths[0].max() < 0:  # Labels would have shown a fault.
        warn(
            f"The columns must be in the order of the model's training. Here: {listed(columns, 8)}"
        )
    return truths, names


def _measure(bn: Abstraction, fitting: Recording, examples: Recording) -> dict[str, pd.DataFrame]:
    counted, seed = fitting.at_most(MAX_SENSITIVITY_INPUTS, bn.random_state), bn.random_state
    return {
        "importance": importance(bn, examples, seed, x_fit=counted, with_svm=False),
        "sensitivity": sensitivity(bn, counted),
        "sensitivity_floor": sensitivity_floor(bn, counted, random_state=seed),
        "pairwise": pairwise(bn, counted, seed),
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
    bn, (held, truth) = found.bn, found.unseen[-1]
    bn.save(scratch / folder.ABSTRACTION)
    found.monitor.save(scratch / folder.MONITOR)
    found.network.save(scratch / folder.DECISION_NETWORK)
    codes, known = zip(bn.transform(held).T, bn.network_.sizes, strict=True), truth >= 0
    calibration = {
        "n_inputs": len(held),
        "n_correct": int(np.sum(truth == held.predicted()[0])) if known.any() else None,
        "interval_counts": [np.bincount(c, minlength=size).tolist() for c, size in codes],
    }
    if known.any() and not known.all():
        calibration["n_labels"] = int(known.sum())
    copy, form = _copy_model(model, bn, scratch), bn.fingerprint_.form
    return Manifest(copy, reading, bn.columns_, form, found.class_names, calibration)


def analyze(
    model: ModelLike | str | Path,
    x: InputsLike | Path,
    out: str | Path,
    *,
    layers: Sequence[str] | None = None,
    calibration: InputsLike | Path | None = None,
    labels: ArrayLike | Path | bool | None = None,
    calibration_labels: ArrayLike | Path | None = None,
    class_names: Sequence[str] | None = None,
    independent: bool = False,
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
    labels
        The true classes of `x`, or their file. An unknown one is -1, NaN or empty. With them,
        `check` can judge what a shift costs. Labels under which the model only guesses are
        refused. False ignores those that come with the inputs.
    calibration_labels
        The true classes of `calibration`, in the same form.
    class_names
        In the model's order. None takes its `id2label`, or else the labels in sorted order.
    independent
        Vouch that the clean inputs are independent draws. Otherwise a time series, or many near
        copies, are refused.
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
        The table of `importance`, without the SVM. The report is `report.html` in `out`. The
        table's `attrs["summary"]` has the report's opening sentences, and `attrs["shortcuts"]` a
        dict for each class that rests on one small fixed region.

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
    if calibration is None and calibration_labels is not None:
        raise InputError("`calibration_labels` needs `calibration=` too.")
    reading, tokenizer = sources.given_options(reading), open_tokenizer(tokenizer)
    x, seed = sources.open_activations(x) if model is None else x, random_state
    form = as_model(open_model(model), head, x)
    folder.require_writable(Path(out))
    with _kept_notes() as notes:
        inputs = sources.open_inputs(form, x, reading)
        form = form.tried_on(inputs)
        if message := raw_pixel_message(form, inputs):
            raise InputError(message)
        reading |= sources.given_options({"scale": inputs.scale, "offset": inputs.offset})
        names: Names = _class_names(form, inputs.shape, class_names)
        inputs, unseen = sources.labelled(inputs, x, labels, reading, names)[0], None
        if calibration is not None:
            unseen = sources.open_inputs(form, calibration, reading, inputs.shape, inputs.columns)
            own = False if labels is False and calibration_labels is None else calibration_labels
            unseen = sources.labelled(unseen, calibration, own, reading, names)[0]

        bn, network, (fitting, held) = _record(
            form, *_split(inputs, unseen, seed), layers, extraction=extraction, head=head,
            n_features=n_features, n_intervals=n_intervals, pooling=pooling, random_state=seed,
        )  # fmt: skip
        asked_for = labels is not None or calibration_labels is not None
        truths, names = _classes([fitting, held], names, class_names is not None, asked_for)

        monitor, truth = Monitor(form, bn.layers_, seed, head).fit(fitting), truths[1]
        if unseen is None and not independent:  # The held-out rows lie too far apart to tell.
            monitor.require_independent(fitting, np.bincount(fitting.predicted()[0]))
        usable = np.sum(truth >= 0) >= MIN_LABELS and np.ptp(truth[truth >= 0])
        monitor.calibrate(held, truth if usable else None, independent)
        network.fit(fitting.at_most(MAX_DECISION_INPUTS, seed))

        examples, per_class = held.at_most(MAX_RANKING_INPUTS, seed), network.importance(held)
        tables = _measure(bn, fitting, examples)
        tables["class_importance"] = per_class.set_axis(names or per_class.columns, axis=1)
        marks = truth if truth.max() >= 0 else None
        profiles = class_profiles(network, held, held.predicted()[0], seed, marks)

    given = inputs, unseen, x, calibration, labels, calibration_labels, model
    notes = [sources.without_folders(note, *given) for note in notes]
    notes = [re.sub(r"`(\w+)=`", r"--\1 (in Python, \1=)", note) for note in notes]
    new = [(fitting, truths[0]), (held, truth)] if unseen is None else [(held, truth)]
    found = Findings(
        _title(model, inputs), bn, monitor, network, new, names, examples, tables, notes, profiles,
        Words.of(network, tokenizer),
    )  # fmt: skip
    folder.write_folder(Path(out), partial(_write, found, model, reading), sources.files_of(*given))
    table = found.tables["importance"]
    table.attrs = {"summary": opening(found), "shortcuts": shortcut_table(found).to_dict("records")}
    return table


def _title(model: Any, inputs: Inputs) -> str:
    if model is None or sources.is_path(model):
        return Path(model or inputs.source).name
    return str(getattr(model, "name", type(model).__name__))
