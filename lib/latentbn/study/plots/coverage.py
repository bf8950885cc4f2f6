"""Coverage against the size of the test set."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from latentbn.plots.style import shared_legend

MEASURES = {"bfcov": "BFCov", "bfdcov": "BFdCov", "bfxcov": "BFxCov"}


def coverage_curves(table: pd.DataFrame, hue: str) -> Figure:
    """A panel per measure against `inputs`. Bands span the draws that share a size."""
    figure = Figure((11, 3.3), layout="constrained")
    axes = figure.subplots(1, len(MEASURES))
    for ax, (column, title) in zip(axes, MEASURES.items(), strict=True):
        sns.lineplot(table, x="inputs", y=column, hue=hue, errorbar=("pi", 100), ax=ax)
        ax.set(xscale="log", title=title, xlabel="test inputs", ylabel="")
    shared_legend(figure, axes[0])
    return figure
