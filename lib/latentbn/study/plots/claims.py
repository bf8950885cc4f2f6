"""Each case of each verdict, beside the threshold that it has to clear."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from latentbn.plots.style import PALETTE

_COLOURS = {True: PALETTE[0], False: PALETTE[3]}


def verdict_intervals(verdicts: list[dict[str, Any]]) -> Figure:
    """A panel per verdict, with its cases in rising order. Moving the line moves the verdict."""
    n_rows = -(-len(verdicts) // 3)
    figure = Figure((11.5, 2.3 * n_rows + 0.4), layout="constrained")
    axes = figure.subplots(n_rows, 3, squeeze=False).ravel()
    for ax, verdict in zip(axes, verdicts, strict=False):
        cases = verdict["intervals"].sort_values("mean")
        places, colours = np.arange(len(cases)), cases["passed"].map(_COLOURS).tolist()
        ax.hlines(places, cases["low"], cases["high"], colours, linewidth=1.2)
        ax.scatter(cases["mean"], places, 12, colours, zorder=3)
        ax.axvline(verdict["threshold"], color="k", linestyle="--", linewidth=1)
        ax.set_title(textwrap.fill(verdict["claim"], 44), size=9.5)
        ax.set(xlabel=f"{verdict['statistic']}: must be {verdict['must be']} the line", yticks=[])
        ax.set(ylabel=f"{len(cases)} cases", ylim=(-1, len(cases)))
        ax.xaxis.label.set_size(8.5)
        if cases["mean"].max() > 20 * verdict["threshold"] and cases["low"].min() > 0:
            ax.set_xscale("log")
    for ax in axes[len(verdicts) :]:
        ax.remove()
    labels = {True: "passes: its 95% interval clears the threshold", False: "does not"}
    keys = [Line2D([], [], color=_COLOURS[k], marker="o", label=v) for k, v in labels.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
    return figure
