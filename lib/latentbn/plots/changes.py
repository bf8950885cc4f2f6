"""Shares before and after a shift, and rows of example inputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from latentbn.plots.style import PALETTE, shared_legend

COLOURS = ("0.7", PALETTE[0])
MAX_CURVES, MAX_LABEL = 10, 18
PANELS_PER_ROW = 3


def shortened(text: str) -> str:
    """Text that fits a label. Its end is kept, since file names differ there."""
    return text if len(text) <= MAX_LABEL else "…" + text[1 - MAX_LABEL :]


def _paired_bars(ax: Axes, shares: pd.DataFrame) -> None:
    places = np.arange(len(shares))
    for offset, name, colour in zip((-0.2, 0.2), shares, COLOURS, strict=True):
        ax.bar(places + offset, shares[name], 0.4, color=colour, label=name, linewidth=0)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.grid(False, axis="x")


def class_shares(shares: pd.DataFrame) -> Figure:
    """Two columns of shares, before and after, with a row per class."""
    figure = Figure((min(2.5 + 0.65 * len(shares), 9), 2.8), layout="constrained")
    ax, names = figure.subplots(), [shortened(str(name)) for name in shares.index]
    _paired_bars(ax, shares)
    angle, side = (35, "right") if len(names) * max(map(len, names)) > 90 else (0, "center")
    ax.set_xticks(range(len(names)), names, parse_math=False, rotation=angle, ha=side)
    ax.set_ylabel("share of predictions")
    shared_legend(figure, ax)
    return figure


def interval_shares(shares: Mapping[str, pd.DataFrame]) -> Figure:
    """Per title: two columns of shares, before and after, with a row per interval."""
    n_columns, n_rows = min(len(shares), PANELS_PER_ROW), -(-len(shares) // PANELS_PER_ROW)
    figure = Figure((2.8 * n_columns + 0.6, 1.9 * n_rows + 0.5), layout="constrained")
    for number, (title, table) in enumerate(shares.items(), start=1):
        ax = figure.add_subplot(n_rows, n_columns, number)
        _paired_bars(ax, table)
        ax.set_title(title, parse_math=False)
        ax.set_xlabel("interval, from low to high")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    shared_legend(figure, figure.axes[0])
    return figure


def gallery(inputs: np.ndarray, captions: Sequence[str], limits: Sequence[float]) -> Figure:
    """A row of (height, width, channels) images or of (steps, channels) curves.

    All are on the scale of `limits`, so that a dark or faint input looks dark or faint.
    """
    low, high = limits[0], max(limits[1], limits[0] + 1e-12)
    n_lines = 1 + captions[0].count("\n")
    figure = Figure((1.12 * len(inputs) + 0.1, 1.15 + 0.14 * n_lines), layout="constrained")
    axes = figure.subplots(1, len(inputs), squeeze=False, sharey=inputs.ndim == 3)[0]
    for ax, one, caption in zip(axes, inputs, captions, strict=True):
        if one.ndim == 3:
            ax.imshow(np.clip((one - low) / (high - low), 0, 1), "gray", vmin=0, vmax=1)
        else:
            ax.axhspan(low, high, color="0.93")
            ax.plot(one[:, :MAX_CURVES], linewidth=0.8)
        ax.set(xticks=[], yticks=[])
        ax.set_xlabel(caption, size=7.5, parse_math=False)
    return figure
