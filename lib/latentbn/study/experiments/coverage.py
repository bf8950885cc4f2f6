"""Coverage of selected, random and growing test sets, and its curves."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from latentbn.decisions.generation import code_reached_cells
from latentbn.drawing import COLOURS, shared_legend
from latentbn.paper.coverage import code_coverage
from latentbn.paper.network import LayeredNetwork

N_RANDOM_ORDERS = 10
GROWTH_STEP = 10
MEASURES = {
    "bfcov": "BFCov",
    "bfdcov": "BFdCov",
    "bfxcov": "BFxCov",
    "reached_cells": "cells reached",
}


def _measures(network: LayeredNetwork, codes: np.ndarray) -> dict[str, float]:
    reached = code_reached_cells(network, codes)
    return code_coverage(network, codes).to_dict() | {"reached_cells": reached}


def growth(network: LayeredNetwork, given: np.ndarray, added: np.ndarray) -> pd.DataFrame:
    """BFdCov and the share of cells reached, as the `added` codes join the `given` ones."""
    counts = [*range(0, len(added), GROWTH_STEP), len(added)]
    rows = [{"added": n} | _measures(network, np.vstack([given, added[:n]])) for n in counts]
    return pd.DataFrame(rows)[["added", "bfdcov", "reached_cells"]]


def selection_curves(
    network: LayeredNetwork, codes: np.ndarray, selected: np.ndarray
) -> pd.DataFrame:
    """Coverage of the first n of the `selected` rows, and of n random rows, as n grows."""
    rng = np.random.default_rng(0)
    orders = [("selected", selected)]
    orders += [("random", rng.permutation(len(codes))) for _ in range(N_RANDOM_ORDERS)]
    sizes = np.unique([*np.geomspace(1, len(codes), 25).round().astype(int), len(selected)])
    return pd.DataFrame(
        {"selection": name, "inputs": size} | _measures(network, codes[order[:size]])
        for name, order in orders
        for size in sizes[sizes <= len(order)]
    )


def coverage_curves(table: pd.DataFrame, hue: str) -> Figure:
    """A panel per measure against `inputs`. Bands span the draws that share a size."""
    figure = Figure((11, 3.3), layout="constrained")
    measures = {column: title for column, title in MEASURES.items() if column in table}
    axes = figure.subplots(1, len(measures))
    for ax, (column, title) in zip(axes, measures.items(), strict=True):
        sns.lineplot(table, x="inputs", y=column, hue=hue, errorbar=("pi", 100), ax=ax)
        ax.set(xscale="log", title=title, xlabel="test inputs", ylabel="coverage")
    axes[0].fill_between([], [], color="0.85", label="range over the draws")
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
        ax.set(title=MEASURES[column], xlabel="inputs added to the seeds", ylabel="coverage")
    shared_legend(figure, axes[0])
    return figure
