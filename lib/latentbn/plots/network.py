"""The abstraction: its graph, intervals and tables (Figures 1 to 4)."""

from collections.abc import Mapping
from itertools import pairwise, product

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentbn.plots.inputs import draw_input
from latentbn.plots.style import PALETTE


def _draw_graph(ax: Axes, summary: pd.DataFrame, shade: pd.Series | None = None) -> None:
    layers = list(summary.index.unique("layer"))
    places = {(name, j): (layers.index(name), -j) for name, j in summary.index}
    for before, after in pairwise(layers):
        for i, j in product(summary.loc[before].index, summary.loc[after].index):
            arrow = {"arrowstyle": "-|>", "color": "0.6", "shrinkA": 20, "shrinkB": 20}
            ax.annotate("", places[after, j], places[before, i], arrowprops=arrow)
    for feature, label in summary["node"].items():
        strength = 0.15 if shade is None else 0.05 + 0.6 * shade[feature] / (shade.max() or 1)
        colour = 1 - strength * (1 - np.array(PALETTE[0]))
        circle = {"boxstyle": "circle,pad=0.45", "facecolor": colour, "edgecolor": PALETTE[0]}
        ax.text(*places[feature], label, ha="center", va="center", size=9, bbox=circle)
    for number, name in enumerate(layers):
        heading = f"{name}\n{summary.loc[name, 'neurons'].iloc[0]:,} neurons"
        ax.text(number, 0.5, heading, ha="center", va="bottom", size=9, parse_math=False)
    lowest = min(y for _, y in places.values())
    ax.set(xlim=(-0.4, len(layers) - 0.6), ylim=(lowest - 0.5, 1.1))
    ax.set_axis_off()


def _draw_table(ax: Axes, table: pd.DataFrame, title: str) -> None:
    rows = [", ".join(map(str, np.atleast_1d(row))) for row in table.index]
    sns.heatmap(table.set_axis(rows), vmin=0, vmax=1, cmap="Blues", annot=True, fmt=".2f",
                cbar=False, linewidths=0.5, annot_kws={"size": 8}, ax=ax)  # fmt: skip
    parents = " and ".join(filter(None, table.index.names))
    ax.set(title=title, ylabel=parents and f"intervals of {parents}", xlabel="interval")
    ax.tick_params(labelsize=8, labelrotation=0)


def network_drawing(summary: pd.DataFrame, shade: pd.Series | None = None) -> Figure:
    """The graph of an `Abstraction.summary()`, with nodes darker where `shade` is higher."""
    n_layers, n_components = summary.index.levshape
    figure = Figure((2.3 * n_layers + 0.5, 0.85 * n_components + 0.9), layout="constrained")
    _draw_graph(figure.subplots(), summary, shade)
    return figure


def network_with_tables(summary: pd.DataFrame, tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Figure 2: the graph, beside the tables of some nodes."""
    height = max(3, 0.25 * max(map(len, tables.values()), default=0) + 1)
    figure = Figure((11, height), layout="constrained")
    graph, *others = figure.subplots(1, 1 + len(tables), width_ratios=[2.6] + [1] * len(tables))
    _draw_graph(graph, summary)
    for ax, (title, table) in zip(others, tables.items(), strict=True):
        _draw_table(ax, table, title)
    return figure


def tables_side_by_side(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Figure 4: probability tables under their titles."""
    n_rows, n_columns = next(iter(tables.values())).shape
    figure = Figure((len(tables) * (1.05 * n_columns + 1), 0.25 * n_rows + 1), layout="constrained")
    axes = figure.subplots(1, len(tables), squeeze=False)[0]
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        _draw_table(ax, table, title)
    return figure


def interval_histograms(values: np.ndarray, cuts: Mapping[str, np.ndarray], label: str) -> Figure:
    """Figure 3: a feature's values under each set of cuts, with each interval's probability."""
    figure = Figure((8, 2.1 * len(cuts) + 0.3), layout="constrained")
    axes = figure.subplots(len(cuts), sharex=True, squeeze=False)[:, 0]
    for ax, (title, edges) in zip(axes, cuts.items(), strict=True):
        sns.histplot(values, bins=70, element="step", alpha=0.35, ax=ax)
        shares = np.bincount(np.searchsorted(edges, values, "right"), minlength=len(edges) + 1)
        spans = pairwise([values.min(), *edges, values.max()])
        for span, share in zip(spans, shares / len(values), strict=True):
            ax.text(
                np.mean(span), 0.9, f"{share:.2f}", ha="center", transform=ax.get_xaxis_transform()
            )
        ax.vlines(edges, 0, 1, color="0.2", linewidth=1, transform=ax.get_xaxis_transform())
        ax.set(title=title, ylabel="inputs", xlabel=label, ylim=(0, 1.2 * ax.get_ylim()[1]))
        ax.grid(False)
    return figure


def method_overview(
    images: np.ndarray, codes: pd.DataFrame, shifted: pd.DataFrame, probabilities: pd.DataFrame
) -> Figure:
    """Figure 1's steps on a few inputs: their intervals, a shift, and both probabilities."""
    figure = Figure((11, 3.6), layout="constrained")
    pictures, before, after, bars = figure.subplots(1, 4, width_ratios=[0.5, 3, 3, 3])
    for row, one in enumerate(images):
        place = pictures.inset_axes((0, 1 - (row + 1) / len(images), 1, 1 / len(images)))
        draw_input(place, one, (images.min(), images.max()))
    pictures.set_title("Inputs $X$")
    pictures.set_axis_off()
    steps = ((before, codes, "Intervals $F_X$"), (after, shifted, "After random_shift: $F'_X$"))
    for ax, table, title in steps:
        sns.heatmap(table != codes, annot=table, cmap=["0.95", PALETTE[1]], vmin=0, vmax=1,
                    cbar=False, linewidths=1, yticklabels=False, ax=ax)  # fmt: skip
        ax.set(title=title, xlabel="feature (layer, component)")
        ax.tick_params(labelrotation=0 if table.shape[1] <= 6 else 90)
    positive = probabilities.to_numpy()[probabilities > 0]
    least, most = positive.min(initial=1) / 5, positive.max(initial=1e-30) * 8
    for (name, values), offset, colour in zip(
        probabilities.items(), (-0.19, 0.19), ("0.6", PALETTE[1]), strict=False
    ):
        drawn = bars.barh(values.index + offset, values.clip(least), 0.38, color=colour, label=name)
        bars.bar_label(drawn, [f"{value:.2g}" for value in values], padding=2, size=8)
    bars.set(title="Probability (log scale)", xscale="log", xlim=(least, max(most, 2 * least)))
    bars.set(yticks=[], ylim=(len(codes) - 0.5, -0.5))
    bars.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
