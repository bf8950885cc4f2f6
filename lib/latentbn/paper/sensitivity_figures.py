"""Sensitivities, pairwise effects and weights (Figure 5, Table 2, Equation 1)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from latentbn.drawing import PALETTE, panels, shared_legend


def probability_distributions(
    reference: np.ndarray,
    shifted: pd.DataFrame,
    distances: pd.DataFrame,
    floor: pd.DataFrame | None = None,
) -> Figure:
    """Figure 5: P_ref against each feature's P', a column of `shifted`, with its distances."""
    n_rows = -(-shifted.shape[1] // 3)
    figure, axes = panels((11, 2.8 * n_rows), n_rows, 3, sharex=True, sharey=True)
    # Probabilities span orders of magnitude; zeros are counted in the legend instead.
    positive = np.concatenate([reference, shifted.to_numpy().ravel()])
    bins = np.geomspace(np.quantile(positive[positive > 0], 0.002), positive.max() * 1.01, 30)
    for ax, (feature, values) in zip(axes, shifted.items(), strict=False):
        ax.hist(reference, bins, color="0.7", label="before, $P_{ref}$", linewidth=0)
        label = f"after, $P'$\n({np.mean(values == 0):.0%} are 0)"
        ax.hist(values, bins, histtype="step", color=PALETTE[0], linewidth=1.6, label=label)
        notes = "\n".join(
            f"{name} {value:.3g}" + ("" if floor is None else f", floor {floor[name][feature]:.2g}")
            for name, value in distances.loc[feature].items()
        )
        ax.text(0.98, 0.97, notes, transform=ax.transAxes, ha="right", va="top", size=8)
        ax.set(
            xscale="log", title=f"Feature {feature} shifted", xlabel="probability", ylabel="inputs"
        )
        ax.legend(loc="upper left", fontsize=8)
        ax.label_outer()
    for ax in axes[shifted.shape[1] :]:
        ax.remove()
    axes[0].set_ylim(0, 1.5 * axes[0].get_ylim()[1])
    return figure


def floor_bars(distances: pd.DataFrame, floor: pd.DataFrame) -> Figure:
    """A panel per distance and a bar per feature, with a mark at what chance alone gives."""
    size = 2.6 * distances.shape[1] + 1.6, 0.27 * len(distances) + 1.2
    figure, axes = panels(size, 1, distances.shape[1], sharey=True)
    places = range(len(distances))
    for ax, (name, values) in zip(axes, distances.items(), strict=True):
        ax.barh(places, values, color=PALETTE[0], label="measured")
        ax.plot(floor[name], places, "k|", markersize=13, markeredgewidth=2, label="noise floor")
        ax.set_xlabel(f"sensitivity, by {name}")
        ax.locator_params(axis="x", nbins=4)
    axes[0].set_yticks(places, list(map(str, distances.index)), parse_math=False)
    axes[0].set_ylabel("shifted feature")
    axes[0].invert_yaxis()
    shared_legend(figure, axes[0])
    return figure


def pairwise_heatmaps(matrices: Mapping[str, pd.DataFrame]) -> Figure:
    """Pairwise matrices on one logarithmic colour scale, with exact zeros left blank."""
    size = len(next(iter(matrices.values())))
    cells = np.concatenate([matrix.to_numpy().ravel() for matrix in matrices.values()])
    scale = LogNorm(cells[cells > 0].min(initial=1) / 3, cells.max() or 1)
    figure, axes = panels((len(matrices) * (0.62 * size + 1), 0.42 * size + 1), 1, len(matrices))
    for ax, (title, matrix) in zip(axes, matrices.items(), strict=True):
        notes = matrix.map(lambda value: f"{value:.4f}" if value else "")
        sns.heatmap(matrix, norm=scale, mask=matrix == 0, cmap="Blues", annot=notes, fmt="",
                    vmin=scale.vmin, vmax=scale.vmax,
                    cbar=False, linewidths=0.5, linecolor="0.9", annot_kws={"size": 8},
                    ax=ax)  # fmt: skip
        ax.set(title=title, xlabel="table of feature", ylabel="shifted feature")
        ax.grid(False)
        ax.tick_params(labelrotation=0)
    return figure


def weight_heatmaps(weights: Mapping[str, pd.DataFrame]) -> Figure:
    """Weights with a row per feature and a column per distance, under each title."""
    height = 1.4 + 0.3 * max(map(len, weights.values()))
    figure, axes = panels((5.5 * len(weights), height), 1, len(weights))
    for ax, (title, table) in zip(axes, weights.items(), strict=True):
        sns.heatmap(table, vmin=0, vmax=0.5, cmap="Blues", annot=True, fmt=".2f", cbar=False,
                    linewidths=0.5, annot_kws={"size": 8}, ax=ax)  # fmt: skip
        ax.set(title=title, xlabel="distance", ylabel="feature")
        ax.tick_params(labelrotation=0, labelsize=8)
    return figure
