"""Our values as ratios to the published ones."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from latentbn.plots.style import PALETTE, shared_legend

_COLOURS = {"agrees": PALETTE[0], "differs": PALETTE[3], "no evidence": "0.65"}


def ratio_dots(card: pd.DataFrame, factor: float) -> Figure:
    """A row per item and a dot per quantity. The band is within `factor` of the published value."""
    rows = card[(card["ratio"] > 0) & card["verdict"].isin(_COLOURS)]
    figure = Figure((8, 0.3 * rows["item"].nunique() + 1.2), layout="constrained")
    ax = figure.subplots()
    ax.axvspan(1 / factor, factor, color="0.93")
    sns.scatterplot(rows, x="ratio", y="item", hue="verdict", style="verdict", palette=_COLOURS,
                    s=55, alpha=0.85, ax=ax)  # fmt: skip
    ax.set(xscale="log", xlabel="ours / published", ylabel="")
    ax.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    shared_legend(figure, ax)
    return figure
