"""With true classes: how often the model errs, and in which intervals its errors gather."""

import numpy as np
import pandas as pd
from scipy import stats

from latentbn.analysis.decision_network import DecisionNetwork
from latentbn.method.intervals import interval_names

LEVEL = 0.05


def class_accuracy(truth: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    """Per true class: `inputs`, those `correct`, and the class it is most often `mistaken_for`."""
    table = pd.DataFrame({"truth": truth, "predicted": predicted, "correct": truth == predicted})
    wrong = table[~table["correct"]].groupby("truth")["predicted"].agg(lambda p: p.mode()[0])
    counts = table.groupby("truth")["correct"].agg(inputs="size", correct="sum")
    return counts.assign(mistaken_for=wrong.reindex(counts.index, fill_value=-1))


def error_intervals(network: DecisionNetwork, codes: np.ndarray, wrong: np.ndarray) -> pd.DataFrame:
    """The intervals with more errors than chance puts there, the clearest first.

    `p_value` is Fisher's exact test, one-sided, with Bonferroni's correction for all intervals.
    """
    rows = []
    for feature, cuts, column in zip(network.feature_index_, network.cuts_, codes.T, strict=True):
        counts = (np.bincount(own, minlength=len(cuts) + 1) for own in (column, column[wrong]))
        rows += [(*feature, *row) for row in zip(interval_names(cuts), *counts, strict=True)]
    table = pd.DataFrame(rows, columns=["layer", "component", "interval", "inputs", "errors"])
    chance = stats.hypergeom.sf(table["errors"] - 1, len(wrong), wrong.sum(), table["inputs"])
    table["p_value"] = chance * len(table)
    return table[table["p_value"] <= LEVEL].sort_values("p_value", kind="stable")
