"""The result of `check` in plain words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from latentbn.analysis.comparison import CLASSES, MARGIN, MAX_REFERENCE_INPUTS, SCORE
from latentbn.analysis.two_sample import N_SPLITS, count_splits
from latentbn.errors import listed
from latentbn.report.changes import Changes
from latentbn.report.wording import p_text, share_text, value_text

MAX_NAMED = 4
SLIGHT_EFFECT = 0.3
REPEAT_SAMPLE, REPEATED_SHARE, MIN_REPEATS = 2_000, 0.2, 3
NOT_SAFE = (
    "This does not show that the inputs are safe or the predictions right: a slight shift, a few "
    "bad inputs or a change in the true labels can pass."
)
VERSION_1 = (
    "This analysis is of format version 1, so the test only asks whether inputs are more unusual. "
    "Run analyze again to test for any shift."
)
ONLY_UNUSUAL = "This test only asks whether inputs are more unusual; --test any finds more shifts."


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
    before = share_text(calibration["n_correct"], calibration["n_inputs"])
    return f"Accuracy, with 95% intervals: {now}, against {before} on the calibration inputs."


def verdict(found: Changes) -> Iterator[str]:
    """The verdict's lines. Those that are indented belong to the one before."""
    table, comparison, p_value = found.table, found.comparison, p_text(found.p_value)
    yield (
        f"{'SHIFT FOUND' if found.shifted else 'No shift found'} in {len(table):,} inputs: "
        f"p {'= ' * (p_value[0] != '<')}{p_value}, at level {found.alpha:g}."
    )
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
        n_clean = len(found.monitor.calibration_)
        n_clean = min(n_clean, MAX_REFERENCE_INPUTS) if found.test == "any" else n_clean
        if 1 / count_splits(len(table), len(table) + n_clean) > found.alpha:
            yield "With so few inputs and calibration inputs, no shift can be found at this level."
        elif found.test == "any" and found.p_value <= 1 / N_SPLITS:
            yield "The p-value is as low as this test can show here. Use --alpha 0.001 or more."
    if "label" in table:
        yield _accuracies(found)
    flagged = np.mean(table["p_value"] <= 0.05)
    yield f"{flagged:.1%} of the inputs have p <= 0.05; expect 5% on clean data."
    if found.test == "unusual":
        yield ONLY_UNUSUAL if comparison else VERSION_1
