"""The values that many settings give for each cell of a published table."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from latentbn.plots.style import PALETTE, shared_legend


def cell_spread(values: pd.DataFrame, published: pd.Series, nearest: pd.Series) -> Figure:
    """A panel per first level of the columns, and in it a row per cell with a dot per setting."""
    panels = published.index.unique(0)
    n_columns = min(4, len(panels))
    n_rows = -(-len(panels) // n_columns)
    tallest = published.groupby(level=0).size().max()
    figure = Figure((11.5, n_rows * (0.3 * tallest + 0.7) + 0.4), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False).ravel()
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (len(values), 1))
    for ax, panel in zip(axes, panels, strict=False):
        cells = published[panel].index
        places, found = np.arange(len(cells)), values[panel][cells]
        ax.scatter(
            found, places + jitter, 2, "0.6", linewidth=0, label="a setting", rasterized=True
        )
        ax.scatter(nearest[panel][cells], places, 22, [PALETTE[0]], label="the nearest setting")
        ax.scatter(published[panel], places, 170, [PALETTE[3]], "|", linewidth=2, label="published")
        ax.set(xscale="log", title=panel, ylim=(len(cells) - 0.4, -0.6))
        ax.set_yticks(places, cells)
        low, high = ax.get_xlim()
        decades = LogLocator(subs=(1, 3) if high / low < 500 else (1,))
        ax.xaxis.set_major_locator(MaxNLocator(4) if high / low < 10 else decades)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="x", labelsize=8)
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    for ax in axes[len(panels) :]:
        ax.remove()
    shared_legend(figure, axes[0])
    return figure
