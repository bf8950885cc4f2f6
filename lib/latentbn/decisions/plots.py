"""Rankings of latent features, the curves that judge them, and maps class by class."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from latentbn.drawing import COLOURS, DATASET_TITLES, draw_input, panels, shared_legend

MEASURES = {
    "likelihood": "held-out likelihood, bits per feature",
    "variance": "share of the layer's variance",
    "fidelity": "held-out fidelity",
}


def importance_bars(importance: pd.DataFrame, interval: pd.DataFrame | None = None) -> Figure:
    """A panel per measure. `interval` has the `low` and `high` of the first one."""
    size = 2.1 * importance.shape[1] + 1.6, 0.27 * len(importance) + 0.8
    figure, axes = panels(size, 1, importance.shape[1], sharey=True)
    places = range(len(importance))
    for ax, colour, (measure, values) in zip(axes, COLOURS, importance.items(), strict=False):
        ax.barh(places, values, color=colour)
        ax.set(title=str(measure), xlabel="score", xlim=(0, 1.15 * values.max() or 1))
        ax.locator_params(axis="x", nbins=4)
    if interval is not None:
        axes[0].hlines(places, interval["low"], interval["high"], color="k", linewidth=1)
    axes[0].set_yticks(places, list(map(str, importance.index)), parse_math=False)
    axes[0].set_ylabel("feature")
    axes[0].invert_yaxis()
    return figure


def ranking_curves(curves: Mapping[str, pd.DataFrame], xlabel: str, ylabel: str) -> Figure:
    """A panel per title and a line per ranking, with its 95% band."""
    figure, axes = panels((4.8 * len(curves) + 2, 3.6), 1, len(curves))
    for ax, (title, table) in zip(axes, curves.items(), strict=True):
        for colour, (name, rows) in zip(
            COLOURS, table.groupby("ranking", sort=False), strict=False
        ):
            colour, style = ((0.3, 0.3, 0.3), "--") if name == "random" else (colour, "-")
            ax.plot(rows["n_features"], rows["mean"], style, color=colour, label=name)
            ax.fill_between(rows["n_features"], rows["low"], rows["high"], color=colour, alpha=0.12)
        ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
        ax.locator_params(axis="x", integer=True)
    shared_legend(figure, axes[0])
    return figure


def latent_spaces(spaces: Mapping[str, np.ndarray], classes: np.ndarray) -> Figure:
    """A panel per title, with the first two features of each input and each class's number."""
    figure = Figure((4.6 * len(spaces), 4), layout="constrained")
    for ax, (title, values) in zip(figure.subplots(1, len(spaces)), spaces.items(), strict=True):
        ax.scatter(*values[:, :2].T, 3, colormaps["tab10"](classes), alpha=0.5, linewidths=0)
        for number in np.unique(classes):
            centre = np.median(values[classes == number, :2], axis=0)
            ax.text(*centre, str(number), ha="center", va="center", size=13, weight="bold")
        ax.set(title=title, xlabel="feature 0", ylabel="feature 1")
    return figure


def structure_curves(table: pd.DataFrame) -> Figure:
    """A row per data set, a panel per measure and a line per network."""
    datasets = table["dataset"].unique()
    figure = Figure((11, 3.1 * len(datasets) + 0.4), layout="constrained")
    axes = figure.subplots(len(datasets), len(MEASURES), squeeze=False)
    colours = dict(zip(table["network"].unique(), COLOURS, strict=False))
    for (name, measure, network), rows in table.groupby(
        ["dataset", "measure", "network"], sort=False
    ):
        ax = axes[list(datasets).index(name), list(MEASURES).index(measure)]
        counts = rows["n_features"]
        ax.plot(counts, rows["mean"], "o-", markersize=3, color=colours[network], label=network)
        ax.fill_between(counts, rows["low"], rows["high"], color=colours[network], alpha=0.2)
        ax.set(title=DATASET_TITLES[name], ylabel=MEASURES[measure])
        ax.set(xlabel="features per layer", xticks=counts)
    shared_legend(figure, axes[0, 0])
    return figure


def class_maps(examples: np.ndarray, maps: Mapping[str, np.ndarray]) -> Figure:
    """An example of each class, over a labelled row of maps per entry. Each has its own scale."""
    figure = Figure((0.9 * len(examples) + 1.3, 0.9 * (len(maps) + 1)), layout="constrained")
    top, *rows = figure.subplots(len(maps) + 1, len(examples))
    for ax, example in zip(top, examples, strict=True):
        draw_input(ax, example)
    for axes, (label, row) in zip(rows, maps.items(), strict=True):
        for ax, one in zip(axes, row, strict=True):
            ax.imshow(one.sum(axis=2), "Reds", vmin=0)
            ax.set(xticks=[], yticks=[])
        axes[0].set_ylabel(label, rotation=0, ha="right", va="center")
    return figure
