"""Pictures of the method at work, for the notebooks that build it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from latentbn.plots.inputs import draw_input, is_image
from latentbn.plots.style import PALETTE, shared_legend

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
    for number, (name, values) in enumerate(activations.items()):
        side = int(np.ceil(np.sqrt(len(values))))
        cells = np.pad(values, (0, side**2 - len(values))).reshape(side, side)
        places[number + 1].imshow(cells, "Blues", vmax=np.quantile(values, 0.98) or None)
        places[number + 1].set(xticks=[], yticks=[])
        places[number + 1].set_title(f"{name}\n{len(values):,} neurons", size=9, parse_math=False)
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
    figure = Figure((11.5, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[1.75, 1])
    left.set(xlim=(-1.45, len(activations) - 0.55), ylim=(-0.05, 2.7))
    left.set_axis_off()
    _draw_layers(left, one, activations)
    _draw_nodes(left, *(np.reshape(a, (len(activations), -1)) for a in (sizes, *codes)))
    heading = {"size": 12, "weight": "bold"}
    left.set_title("1. A neural network", loc="left", **heading)
    left.text(-1.45, 1.05, "2. Its Bayesian\n    network", va="top", **heading)
    left.text(-1.33, 0.62, "a few features per\nlayer, each cut\ninto intervals", va="top", size=10)
    before, after = probabilities
    positive = np.concatenate([before, after[after > 0]])
    bins = np.geomspace(np.quantile(positive, 0.004), positive.max() * 1.01, 26)
    right.hist(before, bins, color=KEPT, alpha=0.55, label="as they are", linewidth=0)
    label = f"with one feature shifted ({np.mean(after == 0):.0%} fall to 0)"
    right.hist(after, bins, color=SHIFTED, histtype="step", linewidth=2.2, label=label)
    right.set(xscale="log", xlabel="probability under the Bayesian network", ylabel="inputs")
    right.set_ylim(0, 1.25 * right.get_ylim()[1])
    right.set_title("3. A shift moves the probabilities", loc="left", **heading)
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
    if not is_image(x[0]):
        ax.scatter(points[:, 0], points[:, 1], 8, linewidth=0)
    else:
        # One picture per tile, that of the input nearest to its centre, so that none overlap.
        tiles, offsets = np.divmod((points - low) / tile, 1)
        order = np.argsort(np.abs(offsets - 0.5).sum(axis=1))
        for row in order[np.unique(tiles[order], axis=0, return_index=True)[1]]:
            (left, bottom), (right, top) = (low + (tiles[row] + k) * tile for k in (0.04, 0.96))
            picture = (np.squeeze(x[row]) - x.min()) / np.ptp(x)
            ax.imshow(picture, "gray_r", extent=(left, right, bottom, top), aspect="auto", zorder=2)
    for draw, edges in zip((ax.axvline, ax.axhline), (cuts[0], cuts[:2][-1]), strict=True):
        for edge in edges:
            draw(edge, color=SHIFTED, linewidth=1.3, zorder=3)
    xlim, ylim = np.transpose([low, low + TILES * tile])
    ax.set(xlim=xlim, ylim=ylim, xlabel="component 0", ylabel=f"component {len(cuts[:2]) - 1}")
    ax.grid(False)
    return figure


def paired_probabilities(reference: np.ndarray, others: Mapping[str, np.ndarray]) -> Figure:
    """What a distance sees: each position of two vectors as a point. Zeros lie along the edges."""
    figure = Figure((3.7 * len(others) + 0.5, 3.7), layout="constrained")
    axes = figure.subplots(1, len(others), sharex=True, sharey=True, squeeze=False)[0]
    values = np.concatenate([reference, *others.values()])
    floor = values[values > 0].min(initial=1) / 3
    for ax, (name, other) in zip(axes, others.items(), strict=True):
        points = np.maximum(reference, floor), np.maximum(other, floor)
        ax.scatter(*points, 6, alpha=float(np.clip(1000 / len(other), 0.1, 0.7)), linewidth=0)
        ax.set(xscale="log", yscale="log", xlabel="probability of a clean input")
        ax.axline((floor, floor), (3 * floor, 3 * floor), color="0.3", linewidth=0.8)
        ax.set_title(name, parse_math=False)
    axes[0].set_ylabel("probability at the same position")
    return figure
