"""Distances between clean and attacked probabilities (Figures 6 to 12), and their controls."""

from collections.abc import Sequence
from itertools import product

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentbn.plots.style import DATASET_TITLES, PALETTE, shared_legend

# The paper's appendix: figure number -> data set and distances.
_GROUPS = (("l1", "l2", "linf"), ("corr", "cos", "js"), ("mse", "rmse", "mae", "af"))
APPENDIX_FIGURES = dict(enumerate(product(DATASET_TITLES, _GROUPS), start=7))
# These shrink with the probabilities, by orders of magnitude from 5 intervals to 10.
_SCALE_DEPENDENT = ("l1", "l2", "linf", "mse", "rmse", "mae")
_PLAIN = ["uniform5", "quantile5", "uniform10", "quantile10"]
_PAIRED = sns.color_palette("Paired")
_COLOURS = {
    name + suffix: _PAIRED[first + (not suffix)]
    for name, first in zip(_PLAIN, (0, 6, 2, 8), strict=True)
    for suffix in ("", "-X")
}
_CORRECTED = "corrected attacks, on logits; bars are means over runs with 95% intervals"


def _bars(ax: Axes, rows: pd.DataFrame, x: str, distance: str, legend: bool) -> None:
    extension = rows["extended"].map({True: "-X", False: ""})
    names = rows["strategy"] + rows["n_intervals"].astype(str) + extension
    sns.barplot(
        rows.assign(discretisation=names),
        x=x,
        y=distance,
        hue="discretisation",
        palette=_COLOURS,
        hue_order=[n for n in _COLOURS if n in set(names)],
        seed=0,
        n_boot=200,
        linewidth=0,
        err_kws={"linewidth": 0.9},
        legend=legend,
        ax=ax,
    )


def shift_overview(table: pd.DataFrame, distances: Sequence[str] = ("l2", "cos", "af")) -> Figure:
    """Figure 6: a row per data set and distance, a column per attack, plain intervals only."""
    table = table[~table["extended"]]
    rows, attacks = list(product(table["dataset"].unique(), distances)), table["attack"].unique()
    figure = Figure((12, 1.55 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots(len(rows), len(attacks), sharey="row", squeeze=False)
    for (i, (dataset, distance)), (j, attack) in product(enumerate(rows), enumerate(attacks)):
        chosen = table[(table["dataset"] == dataset) & (table["attack"] == attack)]
        _bars(axes[i, j], chosen, "extraction", distance, legend=i == j == 0)
        axes[i, j].set(
            title=attack if i == 0 else "", ylabel=f"{DATASET_TITLES[dataset]}\n{distance}"
        )
        axes[i, j].label_outer()
    figure.suptitle(f"Figure 6 ({_CORRECTED})")
    shared_legend(figure, axes[0, 0])
    return figure


def shift_detail(table: pd.DataFrame, number: int) -> Figure:
    """One of Figures 7 to 12: a row per distance, a column per extractor, attacks along x."""
    dataset, distances = APPENDIX_FIGURES[number]
    table = table[table["dataset"] == dataset]
    extractions = table["extraction"].unique()
    figure = Figure((12, 2 * len(distances) + 0.9), layout="constrained")
    axes = figure.subplots(len(distances), len(extractions), sharey="row", squeeze=False)
    for (i, distance), (j, extraction) in product(enumerate(distances), enumerate(extractions)):
        _bars(axes[i, j], table[table["extraction"] == extraction], "attack", distance, i == j == 0)
        axes[i, j].set(title=extraction if i == 0 else "")
    for distance, row in zip(distances, axes, strict=True):
        if distance in _SCALE_DEPENDENT:
            row[0].set(yscale="log", ylabel=f"{distance} (log scale)")
            row[0].autoscale(axis="y")
        for ax in row:
            ax.label_outer()
    figure.suptitle(f"Figure {number}, {DATASET_TITLES[dataset]} ({_CORRECTED})")
    shared_legend(figure, axes[0, 0])
    return figure


def control_bars(controls: pd.DataFrame, distance: str = "cos") -> Figure:
    """Each attack's distance beside its controls', a panel per data set."""
    datasets = controls["dataset"].unique()
    figure = Figure((5.5 * len(datasets) + 1.5, 3.6), layout="constrained")
    axes = figure.subplots(1, len(datasets), sharey=True, squeeze=False)[0]
    for ax, dataset in zip(axes, datasets, strict=True):
        rows = controls[controls["dataset"] == dataset]
        clean = rows["comparison"] == "second clean sample"
        sns.barplot(
            rows[~clean],
            x="attack",
            y=distance,
            hue="comparison",
            errorbar=("pi", 95),
            palette=[PALETTE[3], PALETTE[0], "0.7"],
            err_kws={"linewidth": 0.9},
            ax=ax,
        )
        ax.axhline(
            rows.loc[clean, distance].mean(), color="k", ls="--", label="second clean sample"
        )
        ax.set(title=DATASET_TITLES[dataset], ylabel=f"{distance} distance from the clean images")
        ax.label_outer()
    shared_legend(figure, axes[0])
    return figure
