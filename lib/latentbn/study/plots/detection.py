"""The monitor's scores and the power of batch tests."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from latentbn.plots.style import PALETTE, shared_legend


def score_boxes(scores: Mapping[str, pd.DataFrame], thresholds: Mapping[str, float]) -> Figure:
    """Per title: the `score` of each kind of `inputs`, and the threshold for flagging."""
    figure = Figure((5 * len(scores) + 1.5, 3.8), layout="constrained")
    axes = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0]
    for ax, (title, table) in zip(axes, scores.items(), strict=True):
        groups = dict(list(table.groupby("inputs", sort=False)["score"]))
        ax.boxplot(list(groups.values()), tick_labels=list(groups), orientation="horizontal",
                   whis=(5, 95), showfliers=False, medianprops={"color": PALETTE[0]})  # fmt: skip
        ax.axvline(thresholds[title], color=PALETTE[3], linestyle="--")
        ax.set(title=title, xscale="log", xlabel="score (bits of surprise)")
    axes[0].invert_yaxis()
    return figure


def power_curves(power: pd.DataFrame, level: float = 0.05) -> Figure:
    """The share of batches rejected against batch size, a panel per kind of inputs."""
    groups = list(power.groupby("inputs", sort=False))
    n_rows, sizes = -(-len(groups) // 5), np.unique(power["batch size"])
    figure = Figure((11, 2.1 * n_rows + 0.6), layout="constrained")
    axes = figure.subplots(n_rows, 5, sharex=True, sharey=True, squeeze=False).ravel()
    for ax, (name, rows) in zip(axes, groups, strict=False):
        sns.lineplot(
            rows, x="batch size", y="rejected", hue="test", style="test", markers=True, ax=ax
        )
        ax.axhline(level, color="0.4", linewidth=0.8, linestyle=":")
        ax.set(title=name, xscale="log", ylabel="share rejected")
        ax.set_xticks(sizes, list(map(str, sizes)))
        ax.label_outer()
    shared_legend(figure, axes[0])
    return figure
