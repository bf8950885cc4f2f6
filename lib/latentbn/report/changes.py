"""What `check` found in a batch, its verdict in plain words, and how numbers are worded."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from latentbn.errors import listed, spelt
from latentbn.models.tap import Recording
from latentbn.monitor import comparison as batches
from latentbn.monitor.comparison import CLASSES, MARGIN, SCORE, Comparison
from latentbn.monitor.input_summary import InputSummary, input_kind
from latentbn.monitor.monitor import Monitor
from latentbn.monitor.timeline import MOST_SPLITS
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.intervals import encode
from latentbn.report.folder import Manifest
from latentbn.report.harm import Harm

MAX_NAMED = 4
SMALLEST_SHOWN = 1e-12
SLIGHT_EFFECT = 0.3
REPEAT_SAMPLE, REPEATED_SHARE, MIN_REPEATS = 2_000, 0.2, 3
NOT_SAFE = (
    "This does not show that the inputs are safe or the predictions right: a slight shift, a few "
    "bad inputs or a change in the true labels can pass."
)
VERSION_1 = (
    "This analysis is from an older release (format version 1), so the test only asks whether "
    "inputs are more unusual. Run analyze again to test for any shift."
)
ONLY_UNUSUAL = "This test only asks whether inputs are more unusual; {} finds more shifts."


def p_text(p_value: float) -> str:
    """A p-value, without digits that mean nothing."""
    return f"{p_value:.2g}" if p_value >= SMALLEST_SHOWN else f"< {SMALLEST_SHOWN:g}"


def value_text(value: float) -> str:
    """Three digits, with no exponent for everyday sizes."""
    return f"{float(f'{value:.3g}'):,.9g}"


def share_text(count: int, total: int) -> str:
    """A share with Wilson's 95% interval."""
    low, high = stats.binomtest(int(count), int(total)).proportion_ci(method="wilson")
    return f"{count / total:.1%} ({low:.1%} to {high:.1%})"


@dataclass(frozen=True)
class Changes:
    """`comparison` is None for an analysis of format 1, and `test` is the test that was run.

    If some `windows` have shifted, `inputs`, `table` and `comparison` are of those alone.
    """

    manifest: Manifest
    bn: Abstraction
    monitor: Monitor
    inputs: Recording
    table: pd.DataFrame
    comparison: Comparison | None
    test: str
    p_value: float
    alpha: float
    harm: Harm | None = None
    windows: pd.DataFrame | None = None
    onset_name: str = ""

    @property
    def shifted(self) -> bool:
        """The verdict."""
        return self.p_value <= self.alpha

    def class_name(self, number: int) -> str:
        """What a user calls a class."""
        names = self.manifest.class_names
        if number < 0:
            return "unknown"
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
        least = batches.share_p_values(old_sets, old.sum(), new_sets, new.sum()).min()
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
    moved = nodes[nodes["p_value"] <= found.alpha].sort_values("effect", ascending=False)
    if moved.empty:  # Windows can shift in opposite ways.
        return
    yield "What moved, largest first, in standard deviations (sd):"
    for (layer, node), row in moved.iterrows():
        yield f"  {row['effect']:5.1f} sd: {_node_words(layer, node, row['direction'])}"
    if moved["effect"].max() < SLIGHT_EFFECT:
        yield "Every effect is slight. A large batch can show a shift too small to matter."


def _moved_classes(found: Changes, classes: pd.DataFrame) -> Iterator[str]:
    moved = classes[classes["p_value"] <= found.alpha]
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


def _accuracies(found: Changes) -> str:
    table, calibration = found.table, found.manifest.calibration
    now = share_text(int((table["label"] == table["predicted"]).sum()), len(table))
    if calibration.get("n_correct") is None:
        return (
            f"Accuracy, with its 95% interval: {now}. The analysis had no labels to compare with."
        )
    before = share_text(
        calibration["n_correct"], calibration.get("n_labels", calibration["n_inputs"])
    )
    return f"Accuracy, with 95% intervals: {now}, against {before} on the calibration inputs."


def _headline(found: Changes) -> str:
    windows, p_value, tested = found.windows, p_text(found.p_value), f"{len(found.table):,} inputs"
    if windows is not None:
        some = f"{windows['shifted'].sum():,} of " * found.shifted
        tested = f"{some}{len(windows):,} windows of {windows['stop'].iloc[0]:,} inputs"
        tested += f", beginning near {found.onset_name}" * found.shifted
    return (
        f"{'SHIFT FOUND' if found.shifted else 'No shift found'} in {tested}: "
        f"p {'= ' * (p_value[0] != '<')}{p_value}, at level {found.alpha:g}."
    )


def _limits_of_the_test(found: Changes) -> Iterator[str]:
    size, level, n_splits = len(found.table), found.alpha, batches.N_SPLITS
    remedy = f"Use {spelt('alpha=0.001')} or more."
    if found.windows is not None:
        size, level = found.windows["stop"].iloc[0], level / len(found.windows)
        n_splits, remedy = MOST_SPLITS, f"Use a larger {spelt('window')} or {spelt('alpha')}."
    n_clean = len(found.monitor.calibration_)
    n_clean = min(n_clean, batches.MAX_REFERENCE_INPUTS) if found.test == "any" else n_clean
    if 1 / batches.count_splits(size, size + n_clean) > level:
        yield "With so few inputs and calibration inputs, no shift can be found at this level."
    elif found.test == "any" and found.p_value * level / found.alpha <= 1.001 / n_splits:
        yield f"The p-value is as low as this test can show here. {remedy}"


def described(found: Changes) -> Iterator[str]:
    """The lines that `check` prints. Those that are indented belong to the one before."""
    table, comparison = found.table, found.comparison
    yield _headline(found)
    if "label" in table and table["label"].min() >= 0:
        yield _accuracies(found)
    elif found.harm:
        yield found.harm.accuracy_line()
    if found.harm:
        yield found.harm.next_step()
    if "label" in table and 0 < (known := int(sum(table["label"] >= 0))) < len(table):
        right = sum(table["label"] == table["predicted"])
        yield (
            f"Accuracy on the labelled inputs alone: {right:,} of {known:,} are right. "
            f"The other {len(table) - known:,} have no label."
        )
    if found.shifted and found.windows is not None:
        yield f"The accuracy and what follows are of the {len(table):,} inputs in those windows."
    if found.shifted:
        if comparison and found.test == "any":
            yield from _moved_nodes(found, comparison.nodes)
            yield from _moved_classes(found, comparison.classes)
        else:
            layer, node = table.groupby(["layer", "node"])["surprise"].sum().idxmax()
            yield f"Most surprising overall: the {node} node of {layer}."
        yield from _moved_inputs(found)
    else:
        yield NOT_SAFE
        yield from _limits_of_the_test(found)
    flagged = np.mean(table["p_value"] <= 0.05)
    yield f"{flagged:.1%} of the inputs have p <= 0.05; expect 5% on clean data."
    if found.test == "unusual":
        yield ONLY_UNUSUAL.format(spelt('test="any"')) if comparison else VERSION_1
