"""Coverage against the size of the test set."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from latentbn.plots.importance import COLOURS
from latentbn.plots.style import shared_legend

MEASURES = {
    "bfcov": "BFCov",
    "bfdcov": "BFdCov",
    "bfxcov": "BFxCov",
    "reached_cells": "cells reached",
}


def coverage_curves(table: pd.DataFrame, hue: str) -> Figure:
    """A panel per measure against `inputs`. Bands span the draws that share a size."""
    figure = Figure((11, 3.3), layout="constrained")
    measures = {column: title for column, title in MEASURES.items() if column in table}
    axes = figure.subplots(1, len(measures))
    for ax, (column, title) in zip(axes, measures.items(), strict=True):
        sns.lineplot(table, x="inputs", y=column, hue=hue, errorbar=("pi", 100), ax=ax)
        ax.set(xscale="log", title=title, xlabel="test inputs", ylabel="")
    shared_legend(figure, axes[0])
    return figure


def growth_curves(table: pd.DataFrame, hue: str) -> Figure:
    """BFdCov and the cells reached against `added`, at the sizes that all draws of a `hue` have."""
    draws = table.groupby([hue, "added"])["added"].transform("size")
    table, figure = table[draws == draws.max()], Figure((9, 3.4), layout="constrained")
    axes, palette = figure.subplots(1, 2), COLOURS[: table[hue].nunique()]
    for ax, column in zip(axes, ("bfdcov", "reached_cells"), strict=True):
        sns.lineplot(
            table, x="added", y=column, hue=hue, palette=palette, errorbar=("pi", 100), ax=ax
        )
        ax.set(title=MEASURES[column], xlabel="inputs added to the seeds", ylabel="")
    shared_legend(figure, axes[0])
    return figure
