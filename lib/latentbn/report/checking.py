"""`check`: test new inputs against a saved analysis, in one pass over them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.monitor import Monitor
from latentbn.analysis.paper import coverage, reached_cells, uncovered
from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs
from latentbn.models.forms import as_model
from latentbn.models.recording import recorded
from latentbn.report import sources
from latentbn.report.folder import ABSTRACTION, MONITOR
from latentbn.report.manifest import Manifest


@dataclass(frozen=True)
class Check:
    """The verdict on a batch. `table` has a row per input, and `print` shows the rest."""

    shifted: bool
    p_value: float
    table: pd.DataFrame
    coverage: pd.Series
    n_skipped: int
    lines: list[str]

    def __str__(self) -> str:
        return "\n".join(self.lines)


def _model_of(folder: Path, manifest: Manifest, model: Any) -> Any:
    if model is not None or manifest.form == "saved activations":
        return sources.open_model(model)
    if manifest.model is None:
        raise InputError(
            f"{folder} was made from {manifest.form}, whose code is never stored or run. Pass it "
            "again, in Python: lb.check(folder, x_new, model=...)."
        )
    return sources.open_model(folder / manifest.model)


def open_analysis(folder: Path, model: Any = None) -> tuple[Manifest, Abstraction, Monitor]:
    """The parts of a whole analysis. A mixture of two is refused."""
    manifest = Manifest.read(folder)
    if foreign := manifest.foreign(folder):
        raise InputError(
            f"{folder / foreign[0]} is missing, damaged or from another analysis than the rest of "
            "the folder. Run analyze again."
        )
    form = as_model(_model_of(folder, manifest, model))
    return (
        manifest,
        Abstraction.load(folder / ABSTRACTION, form),
        Monitor.load(folder / MONITOR, form),
    )


def _complete(inputs: Inputs, skip: bool) -> Inputs:
    gaps = inputs.incomplete()
    if gaps.any() and (not skip or gaps.all()):
        row = int(gaps.argmax())
        column = np.isfinite(inputs.values(slice(row, row + 1))).argmin()
        place = inputs.name(row) + (
            f", column {inputs.columns[column]!r}," if inputs.columns else ""
        )
        remedy = ", or pass --skip-incomplete to score the rest and count the gaps" * (
            not gaps.all()
        )
        raise InputError(
            f"In {inputs.source}, {place} has a value that is missing, NaN or infinite "
            f"({gaps.sum():,} of {len(gaps):,} inputs do). Repair it{remedy}."
        )
    return inputs.subset(np.flatnonzero(~gaps)) if gaps.any() else inputs


def check(
    out: str | Path,
    x_new: Any,
    model: Any = None,
    *,
    alpha: float = 0.01,
    skip_incomplete: bool = False,
    **reading: Any,
) -> Check:
    """Do what `latentbn check` does: test `x_new` against the analysis in the folder `out`.

    `x_new` is read as `analyze` read its inputs, unless `reading` says otherwise. An analysis of a
    PyTorch module, or of a Keras model with code of its own, needs that `model` again.
    """
    if not 0 < alpha < 1:
        raise InputError(f"--alpha must lie between 0 and 1, not {alpha}.")
    manifest, bn, monitor = open_analysis(Path(out), model)
    reading = sources.given_options(manifest.reading) | sources.given_options(reading)
    given = sources.open_inputs(
        bn.form_, x_new, reading, bn.input_shape_, manifest.columns, keep_gaps=True
    )
    inputs = recorded(
        _complete(given, skip_incomplete), [*monitor.probes(monitor.layer_info_), monitor.head_]
    )
    bn.features(inputs)  # This runs the network. What follows is served by the recording.

    table = monitor.explain(inputs)
    table.insert(0, "input", [inputs.name(row) for row in range(len(inputs))])
    test, n_skipped = monitor.test_scores(table["score"]), len(given) - len(inputs)
    shifted, covered = test.p_value <= alpha, coverage(bn, inputs)
    covered["reached_cells"] = reached_cells(bn, inputs)
    p_value = f"= {test.p_value:.2g}" if test.p_value >= 1e-12 else "< 1e-12"
    lines = [
        f"{'SHIFT FOUND' if shifted else 'No shift found'} in {test.n_inputs:,} inputs: "
        f"p {p_value}, at level {alpha:g}.",
        f"{test.flagged_share:.1%} of the inputs have p <= 0.05; expect 5% on clean data.",
    ]
    if n_skipped:
        lines.append(f"Skipped {n_skipped:,} of {len(given):,} inputs, which have gaps.")
    if shifted:
        layer, node = table.groupby(["layer", "node"])["surprise"].sum().idxmax()
        lines.append(f"Most surprising overall: the {node} node of {layer}.")
    lines.append(
        f"Coverage: BFCov {covered['bfcov']:.3f}, BFdCov {covered['bfdcov']:.3f}, BFxCov "
        f"{covered['bfxcov']:.3f}; {covered['reached_cells']:.1%} of table cells reached, "
        f"{len(uncovered(bn, inputs))} of {bn.network_.sizes.sum()} intervals not reached."
    )
    return Check(shifted, test.p_value, table, covered, n_skipped, lines)
