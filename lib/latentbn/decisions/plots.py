"""Rankings of latent features, as bars."""

import pandas as pd
from matplotlib.figure import Figure

from latentbn.drawing import COLOURS, panels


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
