"""The figure of a ranking."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from latentbn.drawing import PALETTE, panels
from latentbn.svm.ranking import Ranking


def draw_selection(ax: Axes, results: pd.DataFrame, chosen: int) -> None:
    """A selector's `cv_results_` as error against k, with the k that it chose."""
    curve = results["n_features"], 1 - results["mean_test_score"], results["standard_error"]
    ax.errorbar(*curve, fmt="o-", ms=3.5, capsize=2, label="mean ± standard error")
    ax.axvline(chosen, color=PALETTE[1], ls="--", label=f"chosen: k = {chosen}")
    ax.set(xlabel="number of top features, k", ylabel="balanced cross-validation error")
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()


def column_ranking(ranking: Ranking, shown: int = 30) -> Figure:
    """The best columns' relevances and, if there was a selection, its error against k."""
    best, chosen = ranking.table[:shown], ranking.selection
    size = 10 if chosen else 6, max(3.4, 1.4 + 0.2 * len(best))
    figure, axes = panels(size, 1, 2 if chosen else 1)
    ax, places = axes[0], np.arange(len(best))
    for passed, color, verb in (True, PALETTE[0], "better"), (False, "0.7", "no better"):
        if (rows := (best["beats_shuffled"] == passed).to_numpy()).any():
            label = f"{verb} than its shuffled copy"
            ax.barh(places[rows], best["relevance"][rows], color=color, label=label)
    dots = ax.plot(ranking.fits[best["feature"]].T.to_numpy(), places, ".", color="0.15", ms=3)
    dots[0].set_label("one fit")
    names = [name if len(name) <= 30 else name[:29] + "…" for name in map(str, best["feature"])]
    ax.set_yticks(places, names, parse_math=False)
    ax.set(xlabel="relevance", ylim=(len(best) - 0.4, -0.6))
    if len(best) < len(ranking.table):
        ax.set_ylabel(f"the top {len(best)} of {len(ranking.table):,} columns")
    figure.legend(loc="outside lower left", ncols=3, frameon=False)
    if chosen:
        draw_selection(axes[1], chosen.path, len(chosen.columns))
    warning = "" if ranking.beats_chance else ": no better than chance, so do not trust the order"
    figure.suptitle(f"Held-out AUC {ranking.score:.2f}{warning}")
    return figure
