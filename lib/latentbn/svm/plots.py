"""Figures for the Bayesian SVM and for feature ranking."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from latentbn.drawing import COLOURS, PALETTE, shared_legend
from latentbn.svm.ranking import Ranking

_CLASS_COLORS = LinearSegmentedColormap.from_list("classes", [PALETTE[0], "white", PALETTE[1]])
_LINE_STYLES = ("-", "--", "-.", ":")


def _panels(columns: int, width: float, height: float) -> tuple[Figure, np.ndarray]:
    figure, axes = plt.subplots(
        1, columns, figsize=(width, height), layout="constrained", squeeze=False
    )
    return figure, axes[0]


def _draw_points(ax: Axes, x: np.ndarray, y: np.ndarray, support: np.ndarray) -> None:
    for label, color, marker in zip(np.unique(y), PALETTE, "o^", strict=False):
        points = x[y == label, 0], x[y == label, 1]
        ax.scatter(
            *points,
            s=16,
            color=color,
            marker=marker,
            edgecolor="0.3",
            lw=0.3,
            label=f"y = {label}",
        )
    ax.scatter(
        x[support, 0],
        x[support, 1],
        s=50,
        facecolor="none",
        edgecolor="0.15",
        lw=0.6,
        label="support vector",
    )
    ax.set(xlabel="$x_1$", ylabel="$x_2$")
    ax.grid(False)


def margins(
    x: np.ndarray,
    y: np.ndarray,
    grid: np.ndarray,
    machines: Mapping[str, tuple[np.ndarray, np.ndarray]],
) -> Figure:
    """One panel per machine, given its f on `grid` (rows, columns, 2) and its support vectors."""
    figure, axes = _panels(len(machines), 4.2 * len(machines), 3.4)
    for ax, (name, (latent, support)) in zip(axes, machines.items(), strict=True):
        field = grid[..., 0], grid[..., 1], latent.reshape(grid.shape[:2])
        ax.contour(*field, [-1, 0, 1], colors="0.2", linestyles=["--", "-", "--"], linewidths=1)
        _draw_points(ax, x, y, support)
        ax.set_title(f"{name}: {len(support)} support vectors")
    for style, label in ("-", "f = 0"), ("--", "f = ±1"):
        axes[0].plot([], [], style, color="0.2", lw=1, label=label)
    shared_legend(figure, axes[0])
    return figure


def probability_contours(
    x: np.ndarray, y: np.ndarray, support: np.ndarray, grid: np.ndarray, probability: np.ndarray
) -> Figure:
    """The second class's probability on `grid`, under the data with support vectors ringed."""
    figure, (ax,) = _panels(1, 6.2, 4)
    field = grid[..., 0], grid[..., 1], probability.reshape(grid.shape[:2])
    shading = ax.contourf(*field, np.linspace(0, 1, 11), cmap=_CLASS_COLORS, alpha=0.5)
    lines = ax.contour(*field, [0.1, 0.5, 0.9], colors="0.2", linewidths=[0.6, 1.3, 0.6])
    _draw_points(ax, x, y, support)
    # The lines' values go on the colour bar, since labels on the lines would cover points.
    bar = figure.colorbar(shading, label="probability of the triangles' class")
    bar.add_lines(lines)
    bar.set_ticks([0, *lines.levels, 1])
    shared_legend(figure, ax)
    return figure


def functions_of_margin(values: pd.DataFrame, label: str, top: float) -> Figure:
    """One curve per column against the index, which holds margins. The first stands out."""
    figure, (ax,) = _panels(1, 5.5, 3.3)
    for number, (name, curve) in enumerate(values.items()):
        style = _LINE_STYLES[number % len(_LINE_STYLES)]
        ax.plot(curve, style, color=COLOURS[number], label=name, lw=1.3 if number else 2.4)
    ax.set(xlabel=r"margin $y\,f(x)$", ylabel=label, ylim=(-0.03 * top, top))
    ax.legend()
    return figure


def evidence_terms(terms: pd.DataFrame) -> Figure:
    """A curve per column against κa, the index. The first is E, and its minimum is marked."""
    figure, (ax,) = _panels(1, 5.5, 3.3)
    terms.plot(
        ax=ax,
        logx=True,
        style=list(_LINE_STYLES),
        xlabel=r"$\kappa_a$",
        ylabel="negative log probability",
    )
    ax.plot(
        terms.iloc[:, 0].idxmin(), terms.iloc[:, 0].min(), "o", color=PALETTE[0], label="least E"
    )
    ax.legend()
    ax.set_ylim(bottom=0)
    return figure


def hyperparameter_posterior(
    grid: np.ndarray, density: np.ndarray, centers: np.ndarray, weights: np.ndarray
) -> Figure:
    """A mixture's density over two log relevance parameters, and its components' weights."""
    figure, (left, right) = _panels(2, 9, 3.5)
    shading = left.contourf(grid[..., 0], grid[..., 1], density, 12, cmap="Blues")
    left.scatter(*centers.T, s=12 + 200 * weights, color=PALETTE[1], edgecolor="0.15", lw=0.5)
    left.set(xlabel=r"$\ln \kappa_{a,1}$", ylabel=r"$\ln \kappa_{a,2}$")
    left.set_title("Mixture, with a dot on each minimum")
    figure.colorbar(shading, label="density")
    right.bar(np.arange(1, len(weights) + 1), weights, color=PALETTE[1])
    right.set(xlabel="start", ylabel="weight", title="Weights, from the evidence")
    right.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _label_errors(ax: Axes, label: str) -> None:
    ax.set_ylabel(label)
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def rankings(scores: pd.DataFrame, errors: pd.DataFrame, is_true: np.ndarray) -> Figure:
    """Per method, its best scores in order (left) and validation error against k (right)."""
    n_methods, shown = scores.shape[1], errors.index.max()
    figure, axes = plt.subplots(
        n_methods, 2, figsize=(9.5, 1.9 * n_methods + 0.4), layout="constrained",
        sharex=True, squeeze=False,
    )  # fmt: skip
    for (left, right), color, (name, score) in zip(axes, COLOURS, scores.items(), strict=False):
        best = score.sort_values(ascending=False, kind="stable")[:shown]
        ranks, true = np.arange(1, len(best) + 1), is_true[best.index]
        left.bar(ranks, best, color=color)
        # Marked apart from the bars, because the least relevant bars have no visible height.
        left.plot(ranks[~true], best[~true] + 0.05 * best.max(), "kx", ms=4, label="noise column")
        left.set_ylabel("share of score")
        left.set_title(str(name), loc="left", weight="bold")
        right.plot(errors.drop(columns=name), color="0.82", lw=1)
        right.plot(errors[name], "o-", color=color, ms=3.5)
        _label_errors(right, "validation error")
    axes[0, 0].legend()
    axes[0, 1].set_title("other methods in grey", loc="right", color="0.45")
    axes[-1, 0].set_xlabel("rank")
    axes[-1, 1].set_xlabel("number of top features, k")
    return figure


def relevance_spread(by_start: np.ndarray, is_true: np.ndarray, shown: int) -> Figure:
    """The best features' mean relevance as bars, and each start's value as a dot."""
    figure, (ax,) = _panels(1, 8, 3)
    mean = by_start.mean(axis=0)
    best = np.argsort(-mean, kind="stable")[:shown]
    places = np.arange(len(best))
    ax.bar(places, mean[best], color=PALETTE[0], alpha=0.55, label="mean")
    dots = ax.plot(places, by_start[:, best].T, ".", color="0.15", ms=4)
    dots[0].set_label("one start")
    names = [f"{column}" if is_true[column] else f"{column} (noise)" for column in best]
    ax.set_xticks(places, names, rotation=90)
    ax.set(xlabel="column", ylabel="relevance")
    ax.legend()
    return figure


def _draw_selection(ax: Axes, results: pd.DataFrame, chosen: int, label: str) -> None:
    error, spread = 1 - results["mean_test_score"], results["standard_error"]
    ax.errorbar(
        results["n_features"],
        error,
        spread,
        fmt="o-",
        ms=3.5,
        capsize=2,
        label="mean ± standard error",
    )
    ax.axvline(chosen, color=PALETTE[1], ls="--", label=f"chosen: k = {chosen}")
    ax.set_xlabel("number of top features, k")
    _label_errors(ax, label)
    ax.legend()


def selection(results: pd.DataFrame, chosen: int) -> Figure:
    """A selector's `cv_results_` as error against k, with the k that it chose."""
    figure, (ax,) = _panels(1, 6, 3.2)
    _draw_selection(ax, results, chosen, "cross-validation error")
    return figure


def column_ranking(ranking: Ranking, shown: int = 30) -> Figure:
    """The best columns' relevances and, if there was a selection, its error against k."""
    best, chosen = ranking.table[:shown], ranking.selection
    figure, axes = _panels(2 if chosen else 1, 10 if chosen else 6, max(3.4, 1.4 + 0.2 * len(best)))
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
        label = "balanced cross-validation error"
        _draw_selection(axes[1], chosen.path, len(chosen.columns), label)
    warning = "" if ranking.beats_chance else ": no better than chance, so do not trust the order"
    figure.suptitle(f"Held-out AUC {ranking.score:.2f}{warning}")
    return figure


def drivers_and_noise(rankings: pd.DataFrame) -> Figure:
    """A panel per `run`, with a dot for each `feature`'s `relevance` in each table."""
    runs = rankings["run"].unique()
    order = rankings.sort_values(["is_driver", "feature"], ascending=[False, True])["feature"]
    places = {name: place for place, name in enumerate(order.unique())}
    figure, axes = _panels(len(runs), 4.6 * len(runs), 1.2 + 0.2 * len(places))
    for ax, run in zip(axes, runs, strict=True):
        for is_driver, color, label in (True, PALETTE[0], "driver"), (False, PALETTE[1], "noise"):
            rows = rankings[(rankings["run"] == run) & (rankings["is_driver"] == is_driver)]
            ax.plot(rows["relevance"], rows["feature"].map(places), ".", color=color, label=label)
        ax.set_xscale("symlog", linthresh=0.01)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_yticks(list(places.values()), list(places))
        ax.set(title=run, xlabel="score (linear up to 0.01, then logarithmic)")
        ax.invert_yaxis()
    axes[0].legend(loc="lower right")
    return figure
