"""The one look that all figures share."""

import logging
from typing import Any

import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PALETTE = sns.color_palette("colorblind")
DATASET_TITLES = {"mnist": "MNIST", "cifar10": "CIFAR-10"}


def use_style() -> None:
    """Make the package's style matplotlib's default."""
    # Embedding matplotlib's own fonts in a PDF draws a complaint about their dates.
    logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)
    sns.set_theme(
        context="paper",
        style="whitegrid",
        palette=PALETTE,
        font_scale=1.1,
        rc={"figure.dpi": 90, "grid.color": "0.92", "axes.edgecolor": "0.6", "pdf.fonttype": 42},
    )


def shared_legend(figure: Figure, source: Axes, **style: Any) -> None:
    """Replace the panels' legends by that of `source`, under the whole figure."""
    handles, labels = source.get_legend_handles_labels()
    for ax in figure.axes:
        if legend := ax.get_legend():
            legend.remove()
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=len(labels), frameon=False, **style
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
