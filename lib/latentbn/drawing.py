"""What all figures share: the look, the panels, and pictures of inputs."""

import logging
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentbn.errors import warn
from latentbn.inputs.images import channels_last, is_image

PALETTE = sns.color_palette("colorblind")
DATASET_TITLES = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
# The palette's second and fourth colours are near-identical oranges.
COLOURS = [*(PALETTE[i] for i in (0, 1, 2, 4, 9)), (0.36, 0.18, 0.55), *PALETTE[5:9]]
CHARACTER_WIDTH = 0.08  # inches, at 8 points
# matplotlib's own font has no Chinese, Japanese or Korean. These come with the usual systems.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP", "Hiragino Sans", "Arial Unicode MS", "Yu Gothic", "Microsoft YaHei",
    "Malgun Gothic",
)  # fmt: skip


def use_style() -> None:
    """Make the package's style matplotlib's default."""
    # Embedding matplotlib's own fonts in a PDF draws a complaint about their dates.
    logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)
    installed = set(font_manager.get_font_names())
    sns.set_theme(
        context="paper",
        style="whitegrid",
        palette=PALETTE,
        font=["sans-serif", *(name for name in _FALLBACK_FONTS if name in installed)],
        font_scale=1.1,
        rc={"figure.dpi": 90, "grid.color": "0.92", "axes.edgecolor": "0.6", "pdf.fonttype": 42},
    )


def save_figure(figure: Figure, target: Any, **options: Any) -> None:
    """`savefig`, with one note in place of a warning for each character that no font has."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        figure.savefig(target, **options)
    missing = [it for it in caught if re.match("Glyph|Matplotlib currently does", str(it.message))]
    for other in (it for it in caught if it not in missing):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    if missing:
        warn(
            "Some names in a figure show as boxes, since no font here has their characters. The "
            f"tables have them whole. To draw them, install a font such as {_FALLBACK_FONTS[0]}."
        )


def panels(size: tuple[float, float], rows: int = 1, columns: int = 1, **grid: Any) -> Any:
    """A figure, and its axes in one flat array, row after row. `grid` goes to `subplots`."""
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **grid).ravel()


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


def draw_input(ax: Axes, one: np.ndarray, limits: tuple[float, float] = (0, 1)) -> None:
    """Draw one input, whose values lie within `limits`."""
    low, high = limits[0], max(limits[1], limits[0] + 1e-12)
    if is_image(one := channels_last(one[None])[0]):
        ax.imshow(np.clip((np.squeeze(one) - low) / (high - low), 0, 1), "gray_r", vmin=0, vmax=1)
    elif one.ndim == 1 and len(one) <= 64:
        ax.bar(np.arange(len(one)), one, color=PALETTE[0], linewidth=0)
        ax.set_ylim(min(low, 0), max(high, 0))
    else:
        ax.plot(one.reshape(len(one), -1)[:, :10], linewidth=0.8)
        ax.set_ylim(low, high)
    ax.set(xticks=[], yticks=[])


def input_grid(
    rows: Mapping[str, np.ndarray],
    titles: Mapping[str, Sequence[object]] | None = None,
    headings: Sequence[str] = (),
) -> Figure:
    """A labelled row of inputs per entry. `titles` go over inputs, `headings` over columns."""
    n_columns = max(map(len, rows.values()))
    height = len(rows) * (0.95 if titles else 0.75) + 0.3
    longest = max(len(str(title)) for line in (titles or {"": [""]}).values() for title in line)
    width = max(0.75, CHARACTER_WIDTH * (longest + 1))  # so that titles never touch
    figure = Figure((width * n_columns + 1.4, height), layout="constrained")
    axes = figure.subplots(len(rows), n_columns, squeeze=False)
    limits = min(x.min() for x in rows.values()), max(x.max() for x in rows.values())
    for line, (label, inputs) in zip(axes, rows.items(), strict=True):
        for number, (ax, one) in enumerate(zip(line, inputs, strict=True)):
            draw_input(ax, one, limits)
            if titles:
                ax.set_title(str(titles[label][number]), size=8, pad=2, parse_math=False)
        line[0].set_ylabel(label, rotation=0, ha="right", va="center", parse_math=False)
    for ax, heading in zip(axes[0], headings, strict=False):
        ax.set_title(f"{heading}\n{ax.get_title()}".rstrip(), size=8, pad=2, parse_math=False)
    return figure
