"""Figures that judge the paper: our values beside published ones, thresholds and controls."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from latentbn.drawing import COLOURS, PALETTE, panels, shared_legend
from latentbn.paper.shift_figures import hue_colours, prepared
from latentbn.study.experiments.verdicts import intervals

_COLOURS = {True: PALETTE[0], False: PALETTE[3]}
_VERDICT_COLOURS = {"agrees": PALETTE[0], "differs": PALETTE[3], "no evidence": "0.65"}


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


def ratio_dots(card: pd.DataFrame, factor: float) -> Figure:
    """A row per item and a dot per quantity. The band is within `factor` of the published value."""
    rows = card[(card["ratio"] > 0) & card["verdict"].isin(_VERDICT_COLOURS)]
    figure, (ax,) = panels((8, 0.3 * rows["item"].nunique() + 1.2))
    ax.axvspan(1 / factor, factor, color="0.93", label=f"within a factor of {factor}")
    sns.scatterplot(rows, x="ratio", y="item", hue="verdict", style="verdict",
                    palette=_VERDICT_COLOURS, s=55, alpha=0.85, ax=ax)  # fmt: skip
    ax.set(xscale="log", xlabel="our value over the published one", ylabel="where in the paper")
    ax.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    shared_legend(figure, ax)
    return figure


def cell_spread(values: pd.DataFrame, published: pd.Series, nearest: pd.Series) -> Figure:
    """A panel per first level of the columns, and in it a row per cell with a dot per setting."""
    titles = published.index.unique(0)
    n_columns = min(4, len(titles))
    n_rows = -(-len(titles) // n_columns)
    tallest = published.groupby(level=0).size().max()
    figure, axes = panels((11.5, n_rows * (0.3 * tallest + 0.7) + 0.4), n_rows, n_columns)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (len(values), 1))
    for ax, panel in zip(axes, titles, strict=False):
        cells = published[panel].index
        places, found = np.arange(len(cells)), values[panel][cells]
        ax.scatter(
            found, places + jitter, 2, "0.6", linewidth=0, label="a setting", rasterized=True
        )
        ax.scatter(nearest[panel][cells], places, 22, [PALETTE[0]], label="the nearest setting")
        ax.scatter(published[panel], places, 170, [PALETTE[3]], "|", linewidth=2, label="published")
        ax.set(xscale="log", title=panel, ylim=(len(cells) - 0.4, -0.6), xlabel="the cell's value")
        ax.set_ylabel("shifted feature" * ax.get_subplotspec().is_first_col())
        ax.set_yticks(places, cells)
        low, high = ax.get_xlim()
        decades = LogLocator(subs=(1, 3) if high / low < 500 else (1,))
        ax.xaxis.set_major_locator(MaxNLocator(4) if high / low < 10 else decades)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="x", labelsize=8)
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    for ax in axes[len(titles) :]:
        ax.remove()
    shared_legend(figure, axes[0])
    return figure


def shift_dots(table: pd.DataFrame, distances: Sequence[str]) -> Figure:
    """Each attack's mean distance under each discretisation, on log axes. Zeros are counted."""
    table = prepared(table, distances, pooled=False)
    datasets, hues = table["dataset"].unique(), list(hue_colours(table))
    height = len(datasets) * (0.36 * len(hues) + 0.7) + 0.5
    figure = Figure((3.6 * len(distances) + 1, height), layout="constrained")
    axes = figure.subplots(len(datasets), len(distances), sharey=True, squeeze=False)
    for ax, (dataset, distance) in zip(axes.flat, product(datasets, distances), strict=True):
        rows = table[table["dataset"] == dataset]
        means = rows.pivot_table(distance, "hue", "attack", sort=False).reindex(hues)
        for number, (attack, values) in enumerate(means.where(means > 0).items()):
            places = np.arange(len(hues)) + 0.7 * ((number + 0.5) / means.shape[1] - 0.5)
            ax.plot(values, places, "osD^vP*X"[number % 8], label=attack, markersize=4)
        ax.set_yticks(range(len(hues)), hues)
        ax.set(xlabel="distance", ylabel="discretisation" * ax.get_subplotspec().is_first_col())
        zeros = int((means == 0).sum(axis=None))
        ax.set(xscale="log" if zeros < means.size else "linear", ylim=(len(hues) - 0.5, -0.5))
        ax.set_title(f"{dataset}: {distance}" + f" ({zeros} at 0)" * bool(zeros), parse_math=False)
    shared_legend(figure, axes[0, 0])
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
