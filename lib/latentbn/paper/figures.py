"""An abstraction at work: its layers, tables and features' scores (Figures 1 to 5, Table 2)."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from latentbn.drawing import COLOURS, PALETTE, draw_input, panels, shared_legend
from latentbn.inputs.images import channels_last, is_image

KEPT, SHIFTED = PALETTE[0], PALETTE[3]
TILES = 17  # pictures along each side of a feature plane


def _arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float], **style: object) -> None:
    ax.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "0.45"} | style)


def _draw_layers(ax: Axes, one: np.ndarray, activations: Mapping[str, np.ndarray]) -> None:
    """The input at x = -1, and each layer's neurons as a square of cells at 0, 1 and so on."""
    places = [ax.inset_axes((x - 0.27, 1.55, 0.54, 0.8), transform=ax.transData)
              for x in range(-1, len(activations))]  # fmt: skip
    draw_input(places[0], one, (one.min(), one.max()))
    places[0].set_title("an input", size=10)
    for number, values in enumerate(activations.values()):
        side = int(np.ceil(np.sqrt(len(values))))
        cells = np.pad(values, (0, side**2 - len(values))).reshape(side, side)
        places[number + 1].imshow(cells, "Blues", vmax=np.quantile(values, 0.98) or None)
        places[number + 1].set(xticks=[], yticks=[])
        places[number + 1].set_title(f"layer {number + 1}\n{len(values):,} neurons", size=10)
        _arrow(ax, (number - 0.7, 1.95), (number - 0.3, 1.95))
        _arrow(ax, (number, 1.5), (number, 1.08), linestyle="--")


def _draw_nodes(ax: Axes, sizes: np.ndarray, codes: np.ndarray, moved: np.ndarray) -> None:
    """Each (layer, feature) as a strip of intervals, with the input's own filled in."""
    n_layers, n_features = sizes.shape
    heights, thickness = 1 - (np.arange(n_features) + 0.5) / n_features, min(0.2, 0.7 / n_features)
    for i, j in np.ndindex(sizes.shape):
        width = 0.56 / sizes[i, j]
        for k in range(sizes[i, j]):
            colour = KEPT if k == codes[i, j] else SHIFTED if k == moved[i, j] else "white"
            corner = i - 0.28 + k * width, heights[j] - thickness / 2
            ax.add_patch(Rectangle(corner, width, thickness, facecolor=colour, edgecolor="0.3"))
        if moved[i, j] != codes[i, j]:
            start, end = (i - 0.28 + (k[i, j] + 0.5) * width for k in (codes, moved))
            top, bend = heights[j] + thickness / 2, f"arc3,rad={0.9 * np.sign(start - end)}"
            _arrow(ax, (start, top), (end, top), color=SHIFTED, connectionstyle=bend, linewidth=1.6)
    for (i, k), (a, b) in product(pairwise(range(n_layers)), product(heights, heights)):
        _arrow(ax, (i + 0.29, a), (k - 0.29, b))


def overview(
    one: np.ndarray,
    activations: Mapping[str, np.ndarray],
    sizes: np.ndarray,
    codes: Sequence[np.ndarray],
    probabilities: Sequence[np.ndarray],
) -> Figure:
    """Figure 1. One input's `codes` and all inputs' `probabilities`, before and after a shift."""
    figure, (left, right) = panels((11.5, 4.3), 1, 2, width_ratios=[1.75, 1])
    left.set(xlim=(-1.45, len(activations) - 0.6), ylim=(-0.05, 2.7))
    left.set_axis_off()
    _draw_layers(left, one, activations)
    _draw_nodes(left, *(np.reshape(a, (len(activations), -1)) for a in (sizes, *codes)))
    heading = {"size": 12, "weight": "bold"}
    left.set_title("1. A neural network reads an input", loc="left", **heading)
    left.text(-1.45, 1.12, "2. Each layer is\n    summed up", va="top", **heading)
    words = (
        "in a few features (rows),\neach cut into intervals\n(boxes). A Bayesian\n"
        "network (arrows) says\nhow likely that\npattern is."
    )
    left.text(-1.45, 0.76, words, va="top", size=10)
    keys = {
        "the interval that this input falls in": KEPT,
        "one feature, moved to the next interval": SHIFTED,
    }
    left.legend(handles=[Patch(color=colour, label=label) for label, colour in keys.items()],
                loc="upper right", bbox_to_anchor=(1, 0.03), ncols=2, frameon=False)  # fmt: skip
    before, after = probabilities
    positive = np.concatenate([before, after[after > 0]])
    bins = np.geomspace(np.quantile(positive, 0.004), positive.max() * 1.01, 26)
    right.hist(before, bins, color=KEPT, alpha=0.55, label="all inputs, as they are", linewidth=0)
    label = f"with that feature moved ({np.mean(after == 0):.0%} fall to 0)"
    right.hist(after, bins, color=SHIFTED, histtype="step", linewidth=2.2, label=label)
    right.set(xscale="log", xlabel="probability of an input's pattern", ylabel="number of inputs")
    right.set_ylim(0, 1.25 * right.get_ylim()[1])
    right.set_title(
        "3. A feature's weight: how much\n    moving it changes the probabilities",
        loc="left",
        **heading,
    )
    right.legend(loc="upper left")
    return figure


def _plane(features: np.ndarray) -> np.ndarray:
    """A layer's first two features. A lone one is set against itself."""
    return features[:, [0, min(1, features.shape[1] - 1)]]


def class_planes(features: Mapping[str, np.ndarray], classes: Sequence[str]) -> Figure:
    """Each layer's first two features, coloured by class for the ten most frequent."""
    figure = Figure((3.7 * len(features), 3.7), layout="constrained")
    axes, labels = figure.subplots(1, len(features), squeeze=False)[0], pd.Series(classes)
    for ax, (layer, values) in zip(axes, features.items(), strict=True):
        for name in sorted(labels.value_counts().index[:10]):
            ax.scatter(*_plane(values)[labels == name].T, 5, label=name, linewidth=0)
        ax.set(xlabel="component 0", ylabel=f"component {min(1, values.shape[1] - 1)}")
        ax.set_title(layer, parse_math=False)
    shared_legend(figure, axes[0], markerscale=3, title="predicted class")
    return figure


def input_plane(x: np.ndarray, features: np.ndarray, cuts: Sequence[np.ndarray]) -> Figure:
    """Inputs where a layer's first two features put them, under the grid of their cuts."""
    figure = Figure((6.4, 6.2), layout="constrained")
    ax, points = figure.subplots(), _plane(features)
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    tile = np.where(high > low, high - low, 1) / TILES
    if not is_image(channels_last(x)[0]):
        ax.scatter(points[:, 0], points[:, 1], 8, linewidth=0)
    else:
        # One picture per tile, that of the input nearest to its centre, so that none overlap.
        tiles, offsets = np.divmod((points - low) / tile, 1)
        order = np.argsort(np.abs(offsets - 0.5).sum(axis=1))
        for row in order[np.unique(tiles[order], axis=0, return_index=True)[1]]:
            (left, bottom), (right, top) = (low + (tiles[row] + k) * tile for k in (0.04, 0.96))
            picture = (np.squeeze(channels_last(x)[row]) - x.min()) / np.ptp(x)
            ax.imshow(picture, "gray_r", extent=(left, right, bottom, top), aspect="auto", zorder=2)
    for draw, edges in zip((ax.axvline, ax.axhline), (cuts[0], cuts[:2][-1]), strict=True):
        for edge in edges:
            draw(edge, color=SHIFTED, linewidth=1.3, zorder=3)
    xlim, ylim = np.transpose([low, low + TILES * tile])
    ax.set(xlim=xlim, ylim=ylim, xlabel="component 0", ylabel=f"component {len(cuts[:2]) - 1}")
    ax.grid(False)
    ax.plot([], [], color=SHIFTED, label="a cut between two intervals")
    shared_legend(figure, ax)
    return figure


def _draw_graph(ax: Axes, summary: pd.DataFrame, shade: pd.Series | None = None) -> None:
    layers = list(summary.index.unique("layer"))
    places = {(name, j): (layers.index(name), -j) for name, j in summary.index}
    for before, after in pairwise(layers):
        for i, j in product(summary.loc[before].index, summary.loc[after].index):
            arrow = {"arrowstyle": "-|>", "color": "0.6", "shrinkA": 20, "shrinkB": 20}
            ax.annotate("", places[after, j], places[before, i], arrowprops=arrow)
    for feature, label in summary["node"].items():
        strength = 0.15 if shade is None else 0.05 + 0.6 * shade[feature] / (shade.max() or 1)
        colour = 1 - strength * (1 - np.array(PALETTE[0]))
        circle = {"boxstyle": "circle,pad=0.45", "facecolor": colour, "edgecolor": PALETTE[0]}
        ax.text(*places[feature], label, ha="center", va="center", size=9, bbox=circle)
    for number, name in enumerate(layers):
        heading = f"{name}\n{summary.loc[name, 'neurons'].iloc[0]:,} neurons"
        ax.text(number, 0.5, heading, ha="center", va="bottom", size=9, parse_math=False)
    lowest = min(y for _, y in places.values())
    ax.set(xlim=(-0.4, len(layers) - 0.6), ylim=(lowest - 0.5, 1.1))
    ax.set_axis_off()


def _draw_table(ax: Axes, table: pd.DataFrame, title: str) -> None:
    rows = [", ".join(map(str, np.atleast_1d(row))) for row in table.index]
    sns.heatmap(table.set_axis(rows), vmin=0, vmax=1, cmap="Blues", annot=True, fmt=".2f",
                cbar=False, linewidths=0.5, annot_kws={"size": 8}, ax=ax)  # fmt: skip
    parents = " and ".join(filter(None, table.index.names))
    ax.set(title=title, ylabel=parents and f"intervals of {parents}", xlabel="interval")
    ax.tick_params(labelsize=8, labelrotation=0)


def network_drawing(summary: pd.DataFrame, shade: pd.Series | None = None) -> Figure:
    """The graph of an `Abstraction.summary()`, with nodes darker where `shade` is higher."""
    n_layers, n_components = summary.index.levshape
    figure = Figure((2.3 * n_layers + 0.5, 0.85 * n_components + 0.9), layout="constrained")
    _draw_graph(figure.subplots(), summary, shade)
    return figure


def network_with_tables(summary: pd.DataFrame, tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Figure 2: the graph, beside the tables of some nodes."""
    height = max(3, 0.25 * max(map(len, tables.values()), default=0) + 1)
    widths = [2.6] + [1] * len(tables)
    figure, (graph, *others) = panels((11, height), 1, len(widths), width_ratios=widths)
    _draw_graph(graph, summary)
    for ax, (title, table) in zip(others, tables.items(), strict=True):
        _draw_table(ax, table, title)
    return figure


def tables_side_by_side(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Figure 4: probability tables under their titles."""
    n_rows, n_columns = next(iter(tables.values())).shape
    figure, axes = panels((len(tables) * (1.05 * n_columns + 1), 0.25 * n_rows + 1), 1, len(tables))
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        _draw_table(ax, table, title)
    return figure


def interval_histograms(values: np.ndarray, cuts: Mapping[str, np.ndarray], label: str) -> Figure:
    """Figure 3: a feature's values under each set of cuts, with each interval's probability."""
    figure, axes = panels((8, 2.1 * len(cuts) + 0.3), len(cuts), sharex=True)
    key = "a cut; the numbers are the intervals' shares of the inputs"
    for ax, (title, edges) in zip(axes, cuts.items(), strict=True):
        sns.histplot(values, bins=70, element="step", alpha=0.35, ax=ax)
        shares = np.bincount(np.searchsorted(edges, values, "right"), minlength=len(edges) + 1)
        spans, upright = pairwise([values.min(), *edges, values.max()]), ax.get_xaxis_transform()
        for span, share in zip(spans, shares / len(values), strict=True):
            ax.text(np.mean(span), 0.9, f"{share:.2f}", ha="center", transform=upright)
        ax.vlines(edges, 0, 1, color="0.2", linewidth=1, transform=upright, label=key)
        ax.set(title=title, ylabel="inputs", xlabel=label, ylim=(0, 1.2 * ax.get_ylim()[1]))
        ax.grid(False)
    shared_legend(figure, axes[0])
    return figure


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
