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
    for ax in axes[len(groups) :]:
        ax.set_axis_off()
    shared_legend(figure, axes[0])
    return figure


def separation_dots(table: pd.DataFrame, title: str) -> Figure:
    """A panel per `measure`, with each `detector`'s `value`, `low` and `high` for each `shift`."""
    shifts, measures = pd.Index(table["shift"].unique()), table.groupby("measure", sort=False)
    figure = Figure((9, 0.3 * len(shifts) + 1.2), layout="constrained")
    axes = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for ax, (measure, rows) in zip(axes, measures, strict=True):
        detectors = rows.groupby("detector", sort=False)
        for number, (detector, own) in enumerate(detectors):
            places = shifts.get_indexer(own["shift"]) + 0.6 * (
                (number + 0.5) / len(detectors) - 0.5
            )
            ax.hlines(places, own["low"], own["high"], color=PALETTE[number])
            ax.plot(
                own["value"], places, "osD^v"[number], color=PALETTE[number], ms=4, label=detector
            )
        ax.set(xlabel=measure)
    figure.suptitle(title)
    axes[0].set_yticks(range(len(shifts)), shifts)
    axes[0].set_ylim(len(shifts) - 0.5, -0.5)
    shared_legend(figure, axes[0])
    return figure


def power_grid(power: Mapping[str, pd.DataFrame]) -> Figure:
    """Per title: the share of batches rejected, with a row per shift and a column per test."""
    n_rows, n_columns = next(iter(power.values())).shape
    figure = Figure((0.36 * n_columns * len(power) + 2.4, 0.23 * n_rows + 2), layout="constrained")
    axes = figure.subplots(1, len(power), squeeze=False)[0]
    for ax, (title, table) in zip(axes, power.items(), strict=True):
        sns.heatmap(100 * table, vmin=0, vmax=140, cmap="Blues", annot=True, fmt=".0f", cbar=False,
                    xticklabels=True, yticklabels=ax is axes[0], annot_kws={"size": 7.5},
                    ax=ax)  # fmt: skip
        ax.set(title=title, xlabel="", ylabel="")
    return figure
