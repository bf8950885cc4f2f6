"""`check`: test new inputs against a saved analysis, in one pass over them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from latentbn.atomic import require_output_file, write_text
from latentbn.decisions.generation import reached_cells
from latentbn.decisions.network import DecisionNetwork
from latentbn.errors import InputError, require_choice, require_count, spelt
from latentbn.inputs.arrays import Inputs, spans
from latentbn.inputs.files import require_scaling
from latentbn.inputs.numpy_files import split_key
from latentbn.models.forms import InputsLike, ModelLike, as_model, open_model
from latentbn.models.tap import MAX_BATCH, Probes, Recording
from latentbn.monitor.accuracy import Estimate
from latentbn.monitor.comparison import Comparison
from latentbn.monitor.monitor import Monitor
from latentbn.monitor.timeline import onset, timeline
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.analyses import coverage
from latentbn.report import sources
from latentbn.report.changes import Changes, described
from latentbn.report.folder import (
    ABSTRACTION,
    DECISION_NETWORK,
    FILES,
    MANIFEST,
    MONITOR,
    Manifest,
    snapshot,
)
from latentbn.report.harm import Harm
from latentbn.report.sources import Tokenizer, open_tokenizer
from latentbn.storage import read_archive

TESTS = ("any", "unusual")


@dataclass(frozen=True)
class Check:
    """The verdict on a batch. `table` has a row per input, and `print` shows the rest.

    `comparison` is the result of `Monitor.compare`, or None for the oldest analyses. `harmful`
    is None without `max_drop`, and `timeline` and `onset` are None without `window`.
    """

    shifted: bool
    p_value: float
    table: pd.DataFrame
    coverage: pd.Series
    n_skipped: int
    lines: list[str]
    comparison: Comparison | None = None
    estimate: Estimate | None = None
    harmful: bool | None = None
    timeline: pd.DataFrame | None = None
    onset: int | None = None

    def __str__(self) -> str:
        return "\n".join(self.lines)


def _model_of(folder: Path, manifest: Manifest, model: Any) -> Any:
    if model is not None or manifest.form == "saved activations":
        return open_model(model)
    if manifest.model is None:
        raise InputError(
            f"{folder} was made from {manifest.form}, whose code is never stored or run. Pass it "
            "again: lb.check(folder, x_new, model=...), or latentbn check --model file.py:function."
        )
    from latentbn.models.keras.loading import load_model  # Unlike open_model, it runs no code.

    return load_model(folder / manifest.model)


def _fits(manifest: Manifest, bn: Abstraction, monitor: Monitor) -> bool:
    """Whether the manifest, which is text that can be edited, agrees with the archives."""
    names, kept = manifest.class_names, manifest.calibration
    with suppress(KeyError, TypeError, ValueError):
        require_scaling(*map(sources.given_options(manifest.reading).get, ("scale", "offset")))
        if manifest.version == 1:
            return True
        n_labels = kept.get("n_labels", kept["n_inputs"])
        counts = [np.array(row, int) for row in kept["interval_counts"]]
        return (
            manifest.columns == bn.columns_
            and (not names or len(set(names)) == len(names) == len(monitor.class_counts_))
            and [row.shape for row in counts] == [(size,) for size in bn.network_.sizes]
            and all(row.min() >= 0 and row.sum() == kept["n_inputs"] for row in counts)
            and kept["n_correct"] in (None, *range(n_labels + 1))
            and 0 < n_labels <= kept["n_inputs"]
        )
    return False


def _opened(
    folder: Path, model: Any, with_network: bool
) -> tuple[Manifest, Abstraction, Monitor, DecisionNetwork | None]:
    with snapshot(folder) as (manifest, copy):
        form, file = (
            as_model(_model_of(copy, manifest, model), _head_of(copy)),
            copy / DECISION_NETWORK,
        )
        bn, monitor = Abstraction.load(copy / ABSTRACTION, form), Monitor.load(copy / MONITOR, form)
        network = DecisionNetwork.load(file, form) if with_network and file.exists() else None
    if not _fits(manifest, bn, monitor):
        raise InputError(
            f"{folder / MANIFEST} is damaged: it does not agree with the rest of the folder. Undo "
            "any edit, or run analyze again."
        )
    return manifest, bn, monitor, network


def _head_of(folder: Path) -> Any:
    with read_archive(folder / MONITOR, "monitor") as (header, _):
        return header["settings"].get("head")


def _complete(inputs: Inputs, skip: bool) -> Inputs:
    gaps = inputs.incomplete()
    if gaps.any() and (not skip or gaps.all()):
        row = int(gaps.argmax())
        column = np.isfinite(inputs.values(slice(row, row + 1))).argmin()
        place = inputs.name(row) + (
            f", column {inputs.columns[column]!r}," if inputs.columns else ""
        )
        remedy = f", or pass {spelt('skip_incomplete=True')} to score the rest and count the gaps"
        raise InputError(
            f"In {inputs.source}, {place} has a value that is missing, NaN or infinite "
            f"({gaps.sum():,} of {len(gaps):,} inputs do). Repair it{remedy * (not gaps.all())}."
        )
    return inputs.subset(np.flatnonzero(~gaps)) if gaps.any() else inputs


def require_free(option: str, target: Path | None, folder: Path, *given: Any) -> None:
    """Refuse an output that would replace a part of the analysis, or a file among `given`."""
    parts = [
        *(folder / name for name in FILES),
        *folder.glob("model*.keras"),
        *folder.glob("model*.h5"),
    ]
    files = [split_key(path)[0] for path in given if sources.is_path(path)]
    require_output_file(option, target, [*files, *parts])


def _per_input(
    manifest: Manifest, monitor: Monitor, inputs: Recording, asked_for: bool
) -> pd.DataFrame:
    table = monitor.explain(inputs)
    table.insert(0, "input", [inputs.name(row) for row in range(len(inputs))])
    blocks = map(inputs.logits, spans(len(inputs), MAX_BATCH))
    tops = [(z.argmax(axis=1), special.softmax(z, 1).max(axis=1)) for z in blocks]
    table["predicted"], table["confidence"] = map(np.concatenate, zip(*tops, strict=True))
    if manifest.class_names:
        table["predicted_name"] = np.array(manifest.class_names)[table["predicted"]]
    names, numbered = manifest.class_names, manifest.calibration.get("n_correct") is not None
    truth, _ = sources.labelled_classes(inputs, *inputs.predicted(), names, asked_for, numbered)
    table = table if truth is None else table.assign(label=truth)
    return table.assign(label_order=np.random.default_rng(0).permutation(len(table)) + 1)


def _changes(
    parts: tuple[Manifest, Abstraction, Monitor],
    inputs: Recording,
    table: pd.DataFrame,
    test: str,
    alpha: float,
    max_drop: float | None,
    windows: pd.DataFrame | None,
) -> Changes:
    manifest, _, monitor = parts
    onset_name, worst_high = "", 1.0
    if windows is not None and (first := onset(windows)) is not None:
        sizes, onset_name = windows["stop"] - windows["start"], inputs.name(first)
        inside = np.repeat(windows["shifted"].to_numpy(), sizes)
        inputs, table = inputs.subset(np.flatnonzero(inside)), table[inside].reset_index(drop=True)
        worst_high = np.min(windows[windows["shifted"]].get("high", 1.0))
    comparison = None if monitor.reference_ is None else monitor.compare(inputs)
    if windows is not None:
        p_value = min(windows["p_value"].min() * len(windows), 1)
        p_value = min(p_value, alpha) if onset_name else p_value  # against rounding
    elif comparison and test == "any":
        p_value = comparison.p_value
    else:
        p_value = monitor.test_scores(table["score"]).p_value
    harm = Harm.of(manifest, monitor, inputs, table, p_value <= alpha, max_drop, worst_high)
    return Changes(
        *parts, inputs, table, comparison, test, float(p_value), alpha, harm, windows, onset_name
    )


def check(
    out: str | Path,
    x_new: InputsLike | Path,
    model: ModelLike | str | Path = None,
    *,
    alpha: float = 0.01,
    test: str = "any",
    labels: ArrayLike | Path | None = None,
    report: str | Path | None = None,
    skip_incomplete: bool = False,
    tokenizer: Tokenizer | str | Path | None = None,
    max_drop: float | None = None,
    window: int | None = None,
    **reading: Any,
) -> Check:
    """Do what `latentbn check` does: test whether new inputs have shifted from an analysis's.

    Parameters
    ----------
    out
        The folder that `analyze` wrote.
    x_new
        The new inputs, or their file.
    model
        Needed again for a PyTorch module, and for a Keras model with code of its own.
        `file.py:function` runs that file.
    alpha
        The test's level: the share of clean batches that raise an alarm.
    test
        "any" is `Monitor.compare`, and "unusual" is `Monitor.test_batch`.
    labels
        The true classes or their file, to show the accuracy. One that has not arrived is -1, NaN or
        empty, and those that have must be a random sample.
    report
        A file for a page about the batch.
    skip_incomplete
        Leave out inputs with gaps, and count them.
    tokenizer
        As for `analyze`: with it, the page shows words.
    max_drop
        Points of accuracy. The result is `harmful` if at least so many are likely lost.
    window
        Test the inputs in their order, so many at a time. `alpha` then holds for all together.
    **reading
        The options of `load_inputs`, where `x_new` is not to be read as `analyze` read its inputs.

    Returns
    -------
    Check
        It has `shifted`, `p_value`, `table` (a row per input), `comparison`, `coverage`,
        `n_skipped`, the `estimate` of the accuracy, `harmful`, and with `window` the `timeline` and
        the `onset`, as a row of `table`. Printing it gives the verdict.

    Examples
    --------
    >>> import latentbn as lb
    >>> hidden = np.random.default_rng(0).normal(size=(400, 4))
    >>> saved = lb.Activations({"hidden": hidden}, logits=hidden[:, :2])
    >>> _ = lb.analyze(None, saved[:300], "analysis", calibration=saved[300:], n_features=1)
    >>> moved = hidden[:50] + 3
    >>> lb.check("analysis", lb.Activations({"hidden": moved}, logits=moved[:, :2])).shifted
    True
    """
    if not 0 < alpha < 1:
        raise InputError(f"{spelt('alpha')} must lie between 0 and 1, not {alpha}.")
    require_choice("test", test, TESTS)
    if max_drop is not None and not 0 < max_drop <= 100:
        raise InputError(
            f"{spelt('max_drop')} is in points, above 0 and up to 100, not {max_drop}."
        )
    if window is not None:
        require_count("window", window)
    page, tokenizer = None if report is None else Path(report), open_tokenizer(tokenizer)
    require_free(spelt("report"), page, Path(out), x_new, labels, model)
    manifest, bn, monitor, network = _opened(Path(out), model, with_network=page is not None)
    reading = sources.given_options(manifest.reading) | sources.given_options(reading)
    given = sources.open_inputs(
        bn.form_, x_new, reading, bn.input_shape_, manifest.columns, labels, keep_gaps=True
    )
    # The one pass through the network.
    probes: Probes = (*monitor.probes(monitor.layer_info_), monitor.head_)
    inputs = bn.record(_complete(given, skip_incomplete), probes)

    table = _per_input(manifest, monitor, inputs, labels is not None)
    test, windows = "unusual" if monitor.reference_ is None else test, None
    if window is not None:
        inputs.require_in_order("time")
        windows = timeline(monitor, inputs, window, alpha, test)
        # Labels are asked for where the shift is, so its rows come first.
        inside = np.repeat(windows["shifted"].to_numpy(), windows["stop"] - windows["start"])
        table["label_order"] = (table["label_order"] + len(table) * ~inside).rank().astype(int)
    found = _changes((manifest, bn, monitor), inputs, table, test, alpha, max_drop, windows)
    lines, n_skipped, covered = (
        list(described(found)),
        len(given) - len(inputs),
        coverage(bn, inputs),
    )
    covered["reached_cells"] = reached_cells(bn, inputs)
    if n_skipped:
        lines.append(f"Skipped {n_skipped:,} of {len(given):,} inputs, which have gaps.")
    if page is not None:
        from latentbn.report.check_page import render_check  # The plotting libraries load slowly.

        if network:  # One from an older file learns here which rows the model takes.
            network.checked_inputs(inputs)
        write_text(page, render_check(found, lines, network, tokenizer))
    harm: Any = found.harm
    return Check(
        found.shifted,
        found.p_value,
        table,
        covered,
        n_skipped,
        lines,
        found.comparison,
        harm.estimate,
        None if max_drop is None else harm.likely,
        windows,
        None if windows is None else onset(windows),
    )
