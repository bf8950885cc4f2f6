"""What `check` found in a batch, put into plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentbn.errors import listed
from latentbn.inputs.label_files import LABEL, ORDER
from latentbn.models.tap import Recording
from latentbn.monitor.accuracy import Estimate, sample_sizes
from latentbn.monitor.comparison import CLASSES, MARGIN, SCORE, Comparison, share_p_values
from latentbn.monitor.input_summary import InputSummary, input_kind
from latentbn.monitor.monitor import Monitor
from latentbn.monitor.timeline import Shift
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.intervals import encode
from latentbn.report.folder import Manifest
from latentbn.report.gate import HARMFUL, PASSED, Gate, Ruling

MAX_NAMED, MAX_SPELLS = 4, 12
SMALLEST_SHOWN = 1e-12
SLIGHT_EFFECT = 0.3
REPEAT_SAMPLE, REPEATED_SHARE, MIN_REPEATS = 2_000, 0.2, 3
NOT_SAFE = (
    "Finding no shift does not show that the inputs are safe or the predictions right: a slight "
    "shift, a few bad inputs or a change in the true labels can pass."
)
VERSION_1 = (
    "This analysis is from an older release (format version 1), so the test only asks whether "
    "inputs are more unusual. Run analyze again to test for any shift."
)
ONLY_UNUSUAL = "This test only asks whether inputs are more unusual; --test any finds more shifts."


def p_text(p_value: float) -> str:
    """A p-value, without digits that mean nothing."""
    return f"{p_value:.2g}" if p_value >= SMALLEST_SHOWN else f"< {SMALLEST_SHOWN:g}"


def value_text(value: float) -> str:
    """Three digits, with no exponent for everyday sizes."""
    return f"{float(f'{value:.3g}'):,.9g}"


@dataclass(frozen=True)
class Changes:
    """`comparison` is None for an analysis of format 1. `sheet` names the table to fill in.

    If some windows have shifted, `inputs`, `table` and `comparison` are of their spells alone.
    """

    manifest: Manifest
    bn: Abstraction
    monitor: Monitor
    inputs: Recording
    table: pd.DataFrame
    comparison: Comparison | None
    gate: Gate
    is_gated: bool  # whether the user set the limit
    sheet: str

    @property
    def shift(self) -> Shift:
        """The tests' result."""
        return self.gate.shift

    def class_name(self, number: int) -> str:
        """What a user calls a class."""
        names = self.manifest.class_names
        return names[number] if names else f"class {number}"

    def input_summaries(self) -> tuple[InputSummary | None, InputSummary | None]:
        """Those of the calibration inputs and of the batch, as far as there are any."""
        before, inputs = self.monitor.input_summary_, self.inputs
        if not inputs.shape:
            return None, None
        kind = before.kind if before else input_kind(inputs, self.bn.form_.layers(inputs.shape))
        return before, InputSummary.of(inputs, kind, self.bn.columns_)

    def interval_counts(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each feature's counts before and now. Format 1 has only those of the fitting inputs."""
        network, stored = self.bn.network_, self.manifest.calibration.get("interval_counts")
        before = stored or [table.counts.sum(axis=0) for table in network.tables_]
        codes = zip(encode(self.inputs.features(), self.bn.cuts_).T, network.sizes, strict=True)
        return [np.array(c, int) for c in before], [np.bincount(c, None, n) for c, n in codes]


def feature_changes(before: list[np.ndarray], now: list[np.ndarray]) -> pd.DataFrame:
    """Per feature: the share of inputs that would have to change interval, and a p-value.

    Each interval and each cut gets the central exact test, with a correction for their number.
    """
    rows = []
    for old, new in zip(before, now, strict=True):
        old_sets, new_sets = (np.concatenate([c, np.cumsum(c)[1:-2]]) for c in (old, new))
        least = share_p_values(old_sets, old.sum(), new_sets, new.sum()).min()
        moved = np.abs(new / new.sum() - old / old.sum()).sum() / 2
        rows.append((moved, min(least * len(before), 1)))
    return pd.DataFrame(rows, columns=["share moved", "p_value"])


def _node_words(layer: str, node: str, direction: str) -> str:
    if (layer, node) == MARGIN:
        return f"the model's confidence, which is {direction}"
    if (layer, node) == SCORE:
        return f"the scores: inputs are {'more' if direction == 'higher' else 'less'} unusual"
    if (layer, node) == CLASSES:
        return "the mix of predicted classes"
    return f"the activations of layer {layer}"


def _moved_nodes(found: Changes, nodes: pd.DataFrame) -> Iterator[str]:
    moved = nodes[nodes["p_value"] <= found.shift.alpha].sort_values("effect", ascending=False)
    if moved.empty:  # Windows can shift in opposite ways.
        return
    yield "What moved, largest first, in standard deviations (sd):"
    for (layer, node), row in moved.iterrows():
        yield f"  {row['effect']:5.1f} sd: {_node_words(layer, node, row['direction'])}"
    if moved["effect"].max() < SLIGHT_EFFECT:
        yield "Every effect is slight. A large batch can show a shift too small to matter."


def _moved_classes(found: Changes, classes: pd.DataFrame) -> Iterator[str]:
    moved = classes[classes["p_value"] <= found.shift.alpha]
    moved = moved.assign(gap=moved["batch"] - moved["calibration"])
    moved = moved.sort_values("gap", key=abs, ascending=False)
    for word, rows in (("more", moved[moved["gap"] > 0]), ("less", moved[moved["gap"] < 0])):
        parts = [
            f"{found.class_name(row.Index)} ({row.calibration:.0%} to {row.batch:.0%})"
            for row in rows.itertuples()
        ]
        if parts:
            yield f"Predicted {word} often: {listed(parts, MAX_NAMED)}."


def _moved_inputs(found: Changes) -> Iterator[str]:
    before, now = found.input_summaries()
    if before and now:
        notable = before.changes(now).query("notable")
        parts = [
            f"{row.Index} {'rose' if row.shift > 0 else 'fell'} from {value_text(row.before)} to "
            f"{value_text(row.now)}"
            for row in notable.itertuples()
        ]
        if parts:
            yield f"In the inputs themselves, on average: {listed(parts, MAX_NAMED)}."
    few = found.inputs.at_most(REPEAT_SAMPLE, 0)
    _, first, counts = np.unique(few.checksums(), return_index=True, return_counts=True)
    if counts.max() >= max(MIN_REPEATS, REPEATED_SHARE * len(few)):
        share, name = counts.max() / len(few), few.name(first[counts.argmax()])
        yield f"{share:.0%} of the inputs are the same as {name}. Is the feed frozen?"


def _headline(found: Changes) -> str:
    shift, inputs = found.shift, found.gate.inputs
    windows, p_value, tested = shift.windows, p_text(shift.p_value), f"{len(inputs):,} inputs"
    if windows is not None:
        each = f"{len(windows):,} windows of {windows['stop'].iloc[0]:,} inputs"
        if shift.onset is not None:
            alarms = f"{windows['shifted'].sum():,} of {each}"
            tested = f"{alarms}, beginning near {inputs.name(shift.onset)}"
        else:
            tested = f"{each}, taken together" if shift.found else each
    return (
        f"{'SHIFT FOUND' if shift.found else 'No shift found'} in {tested}: "
        f"p {p_value if p_value[0] == '<' else f'= {p_value}'}, at level {shift.alpha:g}."
    )


def _accuracy_text(found: Estimate) -> str:
    if found.low == found.high:
        return f"{found.value:.1%}, from all {found.n_labels:,} labels"
    basis = (
        f"from {found.n_labels:,} labels" if found.n_labels else "a hopeful guess without labels"
    )
    return f"{found.value:.1%}, {basis} (it may be {found.low:.1%} to {found.high:.1%})"


def _accuracy(gate: Gate) -> str:
    if (estimate := gate.whole.estimate) is None:
        return "The accuracy is unknown without labels."
    usual = f", against {gate.usual:.1%} on the calibration inputs" if gate.usual else ""
    return f"Accuracy: {_accuracy_text(estimate)}{usual}."


def _rows_of(gate: Gate, ruling: Ruling) -> str:
    return f"{gate.inputs.name(ruling.start)} to {gate.inputs.name(ruling.stop - 1)}"


def _outcome(found: Changes) -> str:
    """The gate's outcome, and the next step."""
    gate, worst = found.gate, found.gate.rulings[0]
    if gate.usual is None:
        return "Next: to have harm judged, run analyze with --labels, then check with --max-drop."
    limit = f"{100 * gate.limit:g} points"
    place = "" if worst is gate.whole else f" from {_rows_of(gate, worst)}"
    has_labels = worst.estimate and worst.estimate.n_labels
    if worst.outcome == PASSED:
        proven = worst.estimate and has_labels and worst.estimate.low > gate.usual - gate.limit
        reason = "No shift was found, and no label says otherwise"
        reason = f"The labels show that less than {limit} are lost" if proven else reason
    elif worst.outcome == HARMFUL:
        basis = "The labels show that" if has_labels else "Even by the guess,"
        reason = f"{basis} {limit} or more are lost{place}, so hold back these predictions"
    else:
        reason = f"Only labels can show that less than {limit} are lost{place}"
    if len(wanted := gate.to_label):
        reason += (
            f". Next: label {len(wanted):,} more. Sort {found.sheet} by {ORDER}, fill in the "
            f"column {LABEL} for the first {gate.label_order[wanted[-1]]:,} rows, and check again "
            "with --labels"
        )
    return f"{worst.outcome.upper()}. {reason}." if found.is_gated else f"{reason}."


def _about_the_gate(gate: Gate) -> Iterator[str]:
    known = gate.labels >= 0
    in_order = known[np.argsort(gate.label_order)]
    if chosen := in_order[sample_sizes(in_order)[1] :].sum():
        yield (
            f"Of the {known.sum():,} labels, {chosen:,} do not follow {ORDER} from its top. They "
            "may be no random sample, so each counts for its own input alone."
        )
    if gate.shift.windows is not None:
        yield f"Taken as a whole, the inputs have the p-value {p_text(gate.shift.whole)}."
    worst = [it for it in gate.rulings if it is not gate.whole][:MAX_SPELLS]
    for spell in sorted(worst, key=lambda it: it.start):
        parts = ["shifted" if spell.shifted else "no shift found"]
        parts += [f"accuracy {_accuracy_text(spell.estimate)}"] if spell.estimate else []
        parts += [spell.outcome] if gate.usual is not None else []
        yield f"  {_rows_of(gate, spell)}: {'; '.join(parts)}."
    if len(gate.spells) > MAX_SPELLS:
        yield f"  {len(gate.spells) - MAX_SPELLS:,} more stretches are in the result's spells."


def described(found: Changes) -> Iterator[str]:
    """The lines that `check` prints. Those that are indented belong to the one before."""
    table, comparison, shift = found.table, found.comparison, found.shift
    yield from (_headline(found), _accuracy(found.gate), _outcome(found))
    yield from _about_the_gate(found.gate)
    if len(table) < len(found.gate.inputs):
        yield f"What follows is of the {len(table):,} inputs in the spells that shifted."
    if shift.found:
        if comparison and shift.test == "any":
            yield from _moved_nodes(found, comparison.nodes)
            yield from _moved_classes(found, comparison.classes)
        else:
            layer, node = table.groupby(["layer", "node"])["surprise"].sum().idxmax()
            yield f"Most surprising overall: the {node} node of {layer}."
        yield from _moved_inputs(found)
    else:
        yield NOT_SAFE
    flagged = np.mean(table["p_value"] <= 0.05)
    yield f"{flagged:.1%} of the inputs have p <= 0.05; expect 5% on clean data."
    if shift.test == "unusual":
        yield ONLY_UNUSUAL if comparison else VERSION_1
