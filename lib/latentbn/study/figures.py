"""Figures that judge the paper: our values beside published ones, thresholds and controls."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from latentbn.drawing import COLOURS, PALETTE, panels, shared_legend
from latentbn.study.verdicts import intervals

_COLOURS = {True: PALETTE[0], False: PALETTE[3]}


def _verdict_panel(ax: Axes, verdict: dict[str, Any]) -> None:
    cases, controls = verdict["intervals"], verdict["controls"]
    places, colours = np.arange(len(cases)), cases["passed"].map(_COLOURS).tolist()
    ax.hlines(places, cases["low"], cases["high"], colours, linewidth=1.2)
    ax.scatter(cases["mean"], places, 14, colours, zorder=3)
    for place, control in enumerate(controls.values(), start=len(cases)):
        ax.axhspan(place - 0.5, place + 0.5, color="0.94", zorder=0)
        colours = control["passed"].map(_COLOURS).tolist()
        ax.scatter(control["mean"], np.full(len(control), place), 18, colours, marker="x", lw=1)
    ax.axvline(verdict["threshold"], color="k", linestyle="--", linewidth=1)
    names = [", ".join(map(str, case)) for case in cases.index.to_frame().to_numpy()]
    names += [f"control that {role}" for role in controls]
    ax.set_yticks(range(len(names)), names, size=8, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_title(textwrap.fill(verdict["claim"], 44), size=9.5)
    ax.set_xlabel(f"{verdict['statistic']}:\nmust be {verdict['must be']} the line", size=8.5)


def verdict_intervals(verdicts: list[dict[str, Any]]) -> Figure:
    """A panel per verdict, with a row per case and per control."""
    n_columns = min(len(verdicts), 2)
    rows = [verdicts[first : first + n_columns] for first in range(0, len(verdicts), n_columns)]
    heights = [0.16 * (max(len(it["intervals"]) for it in row) + 2) for row in rows]
    size = 3 + 4 * n_columns, sum(heights) + 1.1 * len(rows) + 0.4
    figure, axes = panels(size, len(rows), n_columns, height_ratios=heights)
    for ax, verdict in zip(axes, verdicts, strict=False):
        _verdict_panel(ax, verdict)
    for ax in axes[len(verdicts) :]:
        ax.remove()
    labels = {True: "a case whose whole 95% interval passes", False: "one that does not"}
    keys = [Line2D([], [], color=_COLOURS[k], marker="o", label=v) for k, v in labels.items()]
    keys.append(Line2D([], [], color="k", linestyle="--", linewidth=1, label="threshold"))
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    return figure


def paired_probabilities(reference: np.ndarray, others: Mapping[str, np.ndarray]) -> Figure:
    """What a distance sees: each position of two vectors as a point. Zeros lie along the edges."""
    figure, axes = panels((3.7 * len(others) + 0.5, 3.7), 1, len(others), sharex=True, sharey=True)
    values = np.concatenate([reference, *others.values()])
    floor = values[values > 0].min(initial=1) / 3
    for ax, (name, other) in zip(axes, others.items(), strict=True):
        points = np.maximum(reference, floor), np.maximum(other, floor)
        ax.scatter(
            *points,
            6,
            alpha=float(np.clip(1000 / len(other), 0.1, 0.7)),
            linewidth=0,
            label="a pair (zeros at the edge)",
        )
        ax.set(xscale="log", yscale="log", xlabel="probability of a clean input")
        ax.axline((floor, floor), (3 * floor, 3 * floor), color="0.3", linewidth=0.8, label="equal")
        ax.set_title(name, parse_math=False)
    axes[0].set_ylabel("probability of its counterpart")
    shared_legend(figure, axes[0])
    return figure


def interval_dots(values: pd.DataFrame, baseline: str | None = None) -> Figure:
    """A panel per column, with each row's mean over runs and its 95% interval.

    The index has the levels (colour, row, "run"). The row called `baseline` is shaded.
    """
    hues, rows = values.index.unique(0), values.index.unique(1)
    size = 2.7 * values.shape[1] + 2.4, (0.16 + 0.1 * len(hues)) * len(rows) + 1.5
    figure, axes = panels(size, 1, values.shape[1], sharey=True)
    for ax, (title, column) in zip(axes, values.items(), strict=True):
        for number, (hue, own) in enumerate(intervals(column).groupby(level=0, sort=False)):
            places = rows.get_indexer(own.index.get_level_values(1))
            places = places + 0.6 * ((number + 0.5) / len(hues) - 0.5)
            ax.hlines(places, own["low"], own["high"], color=COLOURS[number])
            ax.plot(own["mean"], places, "osD^v"[number], color=COLOURS[number], ms=4.5, label=hue)
        if baseline:
            place = rows.get_loc(baseline)
            ax.axhspan(place - 0.5, place + 0.5, color="0.93", zorder=0, label="baseline")
        ax.set_xlabel(textwrap.fill(str(title), 32), parse_math=False)
    axes[0].plot([], [], color="0.3", label="95% interval over runs")
    axes[0].set_yticks(range(len(rows)), rows)
    axes[0].set_ylim(len(rows) - 0.5, -0.5)
    shared_legend(figure, axes[0])
    return figure
