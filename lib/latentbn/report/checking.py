"""`check`: test new inputs against a saved analysis, in one pass over them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from latentbn.atomic import clear_leftovers, require_output_file, write_text
from latentbn.decisions.generation import reached_cells
from latentbn.decisions.network import DecisionNetwork
from latentbn.errors import InputError, require_choice, require_count
from latentbn.inputs.arrays import SCALE_TOLERANCE, Inputs, spans
from latentbn.inputs.files import require_scaling
from latentbn.inputs.label_files import KEY, LABEL, LOOSE_KEY, ORDER
from latentbn.inputs.labels import ABSENT, MIN_LABELS, clash_with_numbers, require_fit
from latentbn.models.forms import InputsLike, ModelLike, as_model, open_model
from latentbn.models.tap import MAX_BATCH, Probes, Recording
from latentbn.monitor.accuracy import USUAL_LIMIT, Estimate
from latentbn.monitor.comparison import Comparison
from latentbn.monitor.monitor import Monitor
from latentbn.monitor.timeline import find_shift
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.coverage import coverage
from latentbn.report import folder, sources
from latentbn.report.changes import Changes, described
from latentbn.report.folder import Manifest
from latentbn.report.gate import PASSED, Gate
from latentbn.report.sources import Tokenizer, open_tokenizer
from latentbn.storage import csv_text, read_archive

TESTS = ("any", "unusual")
OTHER_BATCH = 0.05  # the share of a table's predictions that rounding cannot have changed


@dataclass(frozen=True)
class Check:
    """The verdict on a batch. `table` has a row per input, and `print` shows the rest.

    `comparison` is the result of `Monitor.compare`, or None for the oldest analyses. `outcome` and
    `harmful` are None without `max_drop`, and `timeline`, `onset` and `spells` without `window`.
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
    outcome: str | None = None
    spells: pd.DataFrame | None = None
    to_label: Sequence[int] = ()

    def __str__(self) -> str:
        return "\n".join(self.lines)


def _model_of(out: Path, copy: Path, manifest: Manifest, model: Any) -> Any:
    if model is not None or manifest.form == "saved activations":
        return open_model(model)
    if manifest.model is None:
        raise InputError(
            f"{out} was made from {manifest.form}, whose code is never stored or run. Pass it "
            "again: lb.check(folder, x_new, model=...), or latentbn check --model file.py:function."
        )
    from latentbn.models.keras.files import load_model  # Unlike open_model, it runs no code.

    return load_model(copy / manifest.model)


def _fits(manifest: Manifest, bn: Abstraction, monitor: Monitor) -> bool:
    """Whether the manifest, which is text that can be edited, agrees with the archives."""
    names, kept = manifest.class_names, manifest.calibration
    with suppress(KeyError, TypeError, ValueError):
        require_scaling(*map(manifest.reading.get, ("scale", "offset")))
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
    out: Path, model: Any, with_network: bool
) -> tuple[Manifest, Abstraction, Monitor, DecisionNetwork | None]:
    with folder.snapshot(out) as (manifest, copy):
        with read_archive(copy / folder.MONITOR, "monitor") as (header, _):
            head = header["settings"].get("head")
        form = as_model(_model_of(out, copy, manifest, model), head)
        file = copy / folder.DECISION_NETWORK
        bn = Abstraction.load(copy / folder.ABSTRACTION, form)
        monitor = Monitor.load(copy / folder.MONITOR, form)
        network = DecisionNetwork.load(file, form) if with_network and file.exists() else None
    if not _fits(manifest, bn, monitor):
        raise InputError(
            f"{out / folder.MANIFEST} is damaged: it does not agree with the rest of the folder. "
            f"Undo any edit. Or else: {folder.MEND}"
        )
    return manifest, bn, monitor, network


def _usual_accuracy(manifest: Manifest, n_classes: int, max_drop: float | None) -> float | None:
    """That of the calibration inputs. A gate that could never fail is refused."""
    kept = manifest.calibration
    n_labels = 0 if kept.get("n_correct") is None else kept.get("n_labels", kept["n_inputs"])
    usual = kept["n_correct"] / n_labels if n_labels >= MIN_LABELS else None
    if max_drop is not None and usual is None:
        raise InputError(
            f"To use `max_drop`, run analyze with `labels=`, or with labelled "
            f"calibration inputs. At least {MIN_LABELS} of those need a label, and hundreds should."
        )
    if max_drop is not None and usual is not None and usual <= max(max_drop / 100, 1 / n_classes):
        raise InputError(
            f"The analysis found an accuracy of only {usual:.1%}, against which a loss of "
            f"{max_drop:g} points cannot show. If its labels were misread, run analyze again."
        )
    return usual


def _require_same_scale(inputs: Inputs, monitor: Monitor) -> None:
    """Refuse pixels from 0 to 255 where those from 0 to 1 were analysed, and the reverse."""
    raw, usual = replace(inputs, scale=None, offset=None), monitor.input_summary_
    if not (raw.looks_like_raw_pixels() or (usual and usual.kind == "images")) or inputs.packing:
        return
    now, before = inputs.magnitude(), monitor.magnitude_
    is_unit = 0.2 < raw.magnitude() <= 1 and (raw.sample() % 1).any()  # as no dark image is
    if now > SCALE_TOLERANCE * before or (is_unit and before > SCALE_TOLERANCE * now):
        raise InputError(
            f"As they are read, the values in {inputs.source} reach about {now:.3g}, but the "
            f"analysed ones reached about {before:.3g}. They are never rescaled by guess. Give "
            f"their own factor, such as `scale=1/255` or `scale=1`."
        )


def _complete(inputs: Inputs, skip: bool) -> Inputs:
    gaps = inputs.incomplete()
    if gaps.any() and (not skip or gaps.all()):
        row = int(gaps.argmax())
        column = np.isfinite(inputs.values(slice(row, row + 1))).argmin()
        place = inputs.name(row) + (
            f", column {inputs.columns[column]!r}," if inputs.columns else ""
        )
        option = ", or pass `skip_incomplete=True` to score the rest and count the gaps"
        raise InputError(
            f"In {inputs.source}, {place} has a value that is missing, NaN or infinite "
            f"({gaps.sum():,} of {len(gaps):,} inputs do). Repair it{'' if gaps.all() else option}."
        )
    return inputs.subset(np.flatnonzero(~gaps)) if gaps.any() else inputs


def _require_free(outputs: dict[str, Path], read: list[Path]) -> None:
    """Refuse an output that is the other one, or a file that is `read`."""
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise InputError(f"The page and the table are both {outputs['report']}. Name two files.")
    for option, path in outputs.items():
        require_output_file(f"`{option}`", path, read)
        clear_leftovers(path.parent)


def _per_input(manifest: Manifest, monitor: Monitor, inputs: Recording) -> pd.DataFrame:
    table = monitor.explain(inputs)
    table.insert(0, KEY, [inputs.name(row) for row in range(len(inputs))])
    blocks = map(inputs.logits, spans(len(inputs), MAX_BATCH))
    tops = [(z.argmax(axis=1), special.softmax(z, 1).max(axis=1)) for z in blocks]
    table["predicted"], table["confidence"] = map(np.concatenate, zip(*tops, strict=True))
    if manifest.class_names:
        table["predicted_name"] = np.array(manifest.class_names)[table["predicted"]]
    return table


def _truth(manifest: Manifest, inputs: Recording, sheet: pd.DataFrame, needed: bool) -> np.ndarray:
    """Each input's class. Low agreement is harm, unless the labels may have been misread."""
    predicted, numbered = inputs.predicted()[0], manifest.calibration.get("n_correct") is not None
    if ORDER in sheet and "predicted" in sheet:  # Every batch has a row 0.
        listed = pd.to_numeric(sheet["predicted"], errors="coerce")
        if np.mean((listed != predicted)[listed.notna()]) > OTHER_BATCH:
            raise InputError(
                f"The table of labels was not written for {inputs.source} and this model: its "
                "column 'predicted' differs. If only the model has changed, remove that column."
            )
    (truth,), names = sources.true_classes([inputs], manifest.class_names, needed, numbered)
    known, one_lower = set(truth) - {ABSENT}, (truth - 1 == predicted)[truth != ABSENT]
    if LOOSE_KEY in sheet or (len(known) > 1 and 0 not in known and one_lower.mean() > 0.5):
        require_fit(truth, predicted, names)
    return truth


def _as_sheet(table: pd.DataFrame, names: list[str] | None) -> str:
    """The table as CSV, with empty cells for the labels that are still to come."""
    numbers = table.get(LABEL, pd.Series(ABSENT, table.index))
    written = dict(enumerate(names or ())) if clash_with_numbers(names) else {}
    labels = numbers.map(lambda it: "" if it == ABSENT else written.get(it, it))
    return csv_text(table.drop(columns=ORDER).assign(**{LABEL: labels, ORDER: table[ORDER]}))


def _described_part(
    monitor: Monitor, gate: Gate, table: pd.DataFrame
) -> tuple[Recording, pd.DataFrame, Comparison | None]:
    """The spells that have shifted, or else the whole batch."""
    if (windows := gate.shift.windows) is None or gate.shift.onset is None:
        return gate.inputs, table, gate.shift.comparison
    rows = np.flatnonzero(np.repeat(windows["spell"] > 0, windows["stop"] - windows["start"]))
    inputs = gate.inputs.subset(rows)
    compared = gate.shift.comparison and monitor.compare(inputs)
    return inputs, table.iloc[rows].reset_index(drop=True), compared


def check(
    out: str | Path,
    x_new: InputsLike | Path,
    model: ModelLike | str | Path = None,
    *,
    alpha: float = 0.01,
    test: str = "any",
    labels: ArrayLike | Path | bool | None = None,
    report: str | Path | None = None,
    skip_incomplete: bool = False,
    tokenizer: Tokenizer | str | Path | None = None,
    max_drop: float | None = None,
    window: int | None = None,
    table_file: str | Path | None = None,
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
        The true classes, their file, or the result's `table` with its column `label` filled in.
        One that has not arrived is -1, NaN or empty. False ignores those that come with `x_new`.
    report
        A file for a page about the batch.
    skip_incomplete
        Leave out inputs with gaps, and count them.
    tokenizer
        As for `analyze`: with it, the page shows words.
    max_drop
        Points of accuracy. The `outcome` is "passed" only if fewer are lost.
    window
        Test the inputs in their order, so many at a time. `alpha` then holds for all together.
    table_file
        A file for the result's `table`, with a column in which to type labels.
    **reading
        The options of `load_inputs`, where `x_new` is not to be read as `analyze` read its inputs.

    Returns
    -------
    Check
        It has `shifted`, `p_value`, `table` (a row per input), `comparison`, `coverage`,
        `n_skipped` and the `estimate` of the accuracy. With `max_drop`, its `outcome` is "passed",
        "harmful" or "undecided", and `harmful` is true for the last two. `to_label` has the rows of
        `table` to label next. With `window`, it has the `timeline`, the `spells` with an outcome
        each, and the row of the first `onset`. Printing it gives all this in words.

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
        raise InputError(f"alpha must lie between 0 and 1, not {alpha}.")
    require_choice("test", test, TESTS)
    if max_drop is not None and not 0 < max_drop <= 100:
        raise InputError(f"`max_drop` is in points, above 0 and up to 100, not {max_drop}.")
    if window is not None:
        require_count("window", window)
    named = {"report": report, "table_file": table_file}
    outputs = {option: Path(path) for option, path in named.items() if path is not None}
    manifest, bn, monitor, network = _opened(Path(out), model, with_network=report is not None)
    own_scale = reading.get("scale") is not None
    reading = sources.given_options(manifest.reading) | sources.given_options(reading)
    like = bn.input_shape_, manifest.columns
    given = sources.open_inputs(bn.form_, x_new, reading, *like, keep_gaps=True)
    shown = sources.files_of(given, x_new, labels, Path(out, folder.MONITOR))
    parts = [Path(out, name) for name in (*folder.FILES, *manifest.needed())]
    _require_free(outputs, [*shown, *parts, *sources.files_of(model, tokenizer)])
    tokenizer = open_tokenizer(tokenizer)
    given, sheet = sources.labelled(given, x_new, labels, reading, manifest.class_names)
    complete = _complete(given, skip_incomplete)
    if not own_scale:
        _require_same_scale(complete, monitor)
    sheet = sheet[~given.incomplete()] if len(sheet) > len(complete) else sheet

    # The one pass through the network. Format 1 may have misread the output, so its scores keep
    # their head while the predictions take the right one, which comes first.
    head = monitor.head_ if monitor.views_ else bn.form_.head(bn.input_shape_)
    probes: Probes = (*monitor.probes(monitor.layer_info_), head, monitor.head_)
    inputs = bn.record(complete, tuple(dict.fromkeys(probes)))
    usual = _usual_accuracy(manifest, inputs.logits(slice(1)).shape[1], max_drop)
    table = _per_input(manifest, monitor, inputs)
    truth = _truth(manifest, inputs, sheet, needed=labels is not None or max_drop is not None)

    shift = find_shift(monitor, inputs, test if monitor.reference_ else "unusual", alpha, window)
    limit = USUAL_LIMIT if max_drop is None else max_drop / 100
    gate = Gate(
        inputs, table["predicted"].to_numpy(), truth, shift, monitor.accuracy_, usual, limit
    )
    table = table.assign(**{LABEL: truth} if truth.max() >= 0 else {}, **{ORDER: gate.label_order})

    goes_on = sources.is_path(labels) and np.array_equal(sheet.get(ORDER, []), table[ORDER])
    to_fill: Any = labels if goes_on else table_file
    to_fill = Path(to_fill).name if to_fill else "the result's table (--out FILE writes it)"
    part = _described_part(monitor, gate, table)
    found = Changes(manifest, bn, monitor, *part, gate, max_drop is not None, to_fill)
    lines, n_skipped = list(described(found)), len(given) - len(inputs)
    if n_skipped:
        lines.append(f"Skipped {n_skipped:,} of {len(given):,} inputs, which have gaps.")
    if report is not None:
        from latentbn.report.check_page import render_check  # The plotting libraries load slowly.

        write_text(report, render_check(found, lines, network, tokenizer), shown)
    if table_file is not None:
        write_text(table_file, _as_sheet(table, manifest.class_names), shown)

    covered, outcome = coverage(bn, inputs), None if max_drop is None else gate.rulings[0].outcome
    covered["reached_cells"] = reached_cells(bn, inputs)
    return Check(
        shift.found,
        shift.p_value,
        table,
        covered,
        n_skipped,
        lines,
        found.comparison,
        gate.whole.estimate,
        None if outcome is None else outcome != PASSED,
        gate.timeline(),
        shift.onset,
        outcome,
        gate.spell_table(),
        gate.to_label.tolist(),
    )
