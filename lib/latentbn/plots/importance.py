"""Rankings of latent features, and the curves that judge them."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from latentbn.plots.style import PALETTE, shared_legend

# The palette's second and fourth colours are near-identical oranges.
COLOURS = [*(PALETTE[i] for i in (0, 1, 2, 4, 9)), (0.36, 0.18, 0.55), *PALETTE[5:9]]


def importance_bars(importance: pd.DataFrame, interval: pd.DataFrame | None = None) -> Figure:
    """A panel per measure. `interval` has the `low` and `high` of the first one."""
    size = 2.1 * importance.shape[1] + 1.6, 0.27 * len(importance) + 0.8
    figure = Figure(size, layout="constrained")
    axes = figure.subplots(1, importance.shape[1], sharey=True, squeeze=False)[0]
    places = range(len(importance))
    for ax, colour, (measure, values) in zip(axes, COLOURS, importance.items(), strict=False):
        ax.barh(places, values, color=colour)
        ax.set(title=str(measure), xlim=(0, 1.15 * values.max() or 1))
        ax.locator_params(axis="x", nbins=4)
    if interval is not None:
        axes[0].hlines(places, interval["low"], interval["high"], color="k", linewidth=1)
    axes[0].set_yticks(places, list(map(str, importance.index)), parse_math=False)
    axes[0].invert_yaxis()
    return figure


def ranking_curves(curves: Mapping[str, pd.DataFrame], xlabel: str, ylabel: str) -> Figure:
    """A panel per title and a line per ranking, with its 95% band."""
    figure = Figure((4.8 * len(curves) + 2, 3.6), layout="constrained")
    axes = figure.subplots(1, len(curves), squeeze=False)[0]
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
