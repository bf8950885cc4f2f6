"""What a shift looks like, and how well detectors find it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from latentbn.drawing import PALETTE, panels, shared_legend

BEFORE_AND_AFTER = ("0.7", PALETTE[0])
MAX_LABEL = 18


def shortened(text: str) -> str:
    """Text that fits a label, without its middle."""
    return (
        text if len(text) <= MAX_LABEL else f"{text[: MAX_LABEL // 2]}…{text[1 - MAX_LABEL // 2 :]}"
    )


def share_bars(shares: pd.DataFrame, title: str, xlabel: str) -> Figure:
    """Two columns of shares, before and after, with a pair of bars per row."""
    figure, (ax,) = panels((min(2.2 + 0.45 * len(shares), 7), 2.8))
    places, names = np.arange(len(shares)), [shortened(str(name)) for name in shares.index]
    for offset, name, colour in zip((-0.2, 0.2), shares, BEFORE_AND_AFTER, strict=True):
        ax.bar(places + offset, 100 * shares[name], 0.4, color=colour, label=name, linewidth=0)
    angle, side = (35, "right") if len(names) * max(map(len, names)) > 70 else (0, "center")
    step = 1 + (len(names) - 1) // 20
    ax.set_xticks(places[::step], names[::step], parse_math=False, rotation=angle, ha=side)
    ax.set(xlabel=xlabel, ylabel="share (%)")
    ax.set_title(title, parse_math=False)
    ax.grid(False, axis="x")
    shared_legend(figure, ax)
    return figure


def timeline_figure(
    windows: pd.DataFrame, level: float, onsets: Sequence[int], usual: float | None
) -> Figure:
    """Each window's p-value and, if there is one, its estimated accuracy beside the `usual` one."""
    n_panels, middles = 1 + ("accuracy" in windows), (windows["start"] + windows["stop"]) / 2
    figure, axes = panels((5.2, 1.1 + 1.7 * n_panels), n_panels, sharex=True)
    p_values, alarms = windows["p_value"].clip(lower=level / 100), windows["shifted"]
    axes[0].plot(middles, p_values, ".-", color="0.55", label="window")
    axes[0].plot(middles[alarms], p_values[alarms], "o", color=PALETTE[3], label="shift found")
    axes[0].axhline(level, color=PALETTE[3], linestyle=":", label="alarm level")
    axes[0].set(yscale="log", ylabel="p-value", ylim=(level / 300, 3))
    if n_panels == 2:
        value, low, high = (100 * windows[name] for name in ("accuracy", "low", "high"))
        axes[1].plot(middles, value, ".-", label="estimate, with its range")
        axes[1].vlines(middles, low, high, color=PALETTE[0], alpha=0.4)
        if usual is not None:
            axes[1].axhline(100 * usual, color="0.4", linestyle="-.", label="calibration inputs")
        axes[1].set(ylabel="accuracy (%)")
    for ax in axes if onsets else ():
        heights, label = ax.get_xaxis_transform(), "onset" if ax is axes[0] else None
        ax.vlines(onsets, 0, 1, "black", "--", transform=heights, label=label)
    axes[-1].set(
        xlabel="inputs, in their order", xlim=np.multiply([-0.02, 1], windows["stop"].max())
    )
    figure.legend(loc="outside lower center", ncols=3, frameon=False, columnspacing=1)
    return figure


def separation_dots(table: pd.DataFrame, title: str) -> Figure:
    """A panel per `measure`, with each `detector`'s `value`, `low` and `high` for each `shift`."""
    shifts, measures = pd.Index(table["shift"].unique()), table.groupby("measure", sort=False)
    figure, axes = panels((9, 0.3 * len(shifts) + 1.2), 1, len(measures), sharey=True)
    for ax, (measure, rows) in zip(axes, measures, strict=True):
        detectors = rows.groupby("detector", sort=False)
        for number, (detector, own) in enumerate(detectors):
            offset = 0.6 * ((number + 0.5) / len(detectors) - 0.5)
            places, colour = shifts.get_indexer(own["shift"]) + offset, PALETTE[number]
            ax.hlines(places, own["low"], own["high"], color=colour)
            ax.plot(own["value"], places, "osD^v"[number], color=colour, ms=4, label=detector)
        ax.set(xlabel=measure)
    figure.suptitle(title)
    axes[0].plot([], [], color="0.3", label="95% interval")
    axes[0].set_yticks(range(len(shifts)), shifts)
    axes[0].set_ylim(len(shifts) - 0.5, -0.5)
    shared_legend(figure, axes[0])
    return figure


def power_grid(power: Mapping[str, pd.DataFrame]) -> Figure:
    """Per title: the share of batches rejected, with a row per shift and a column per test."""
    n_rows, n_columns = next(iter(power.values())).shape
    figure, axes = panels((0.36 * n_columns * len(power) + 2.4, 0.23 * n_rows + 2), 1, len(power))
    for ax, (title, table) in zip(axes, power.items(), strict=True):
        sns.heatmap(100 * table, vmin=0, vmax=140, cmap="Blues", annot=True, fmt=".0f", cbar=False,
                    xticklabels=True, yticklabels=ax is axes[0], annot_kws={"size": 7.5},
                    ax=ax)  # fmt: skip
        ax.set(title=title, xlabel="test", ylabel="shift" if ax is axes[0] else "")
    figure.suptitle("Percentage of batches that raise an alarm")
    return figure
