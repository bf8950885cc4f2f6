"""Distances between clean and attacked inputs' probabilities: Figures 6 to 12."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from latentbn.drawing import DATASET_TITLES, PALETTE
from latentbn.errors import InputError, require_choice
from latentbn.paper.distances import DISTANCES, HEADLINE, fallbacks
from latentbn.paper.intervals import STRATEGIES
from latentbn.paper.sweep import CONTROL, KEYS

# The paper's appendix has three figures per data set.
APPENDIX_GROUPS = (("l1", "l2", "linf"), ("corr", "cos", "js"), ("mse", "rmse", "mae", "af"))
_PAPERS_COLOURS = dict(
    zip(["uniform5", "quantile5", "uniform10", "quantile10"], PALETTE[:4], strict=True)
)
_CROSS: dict[str, Any] = {"marker": "x", "color": "k", "linestyle": "", "markersize": 4}
_BAND: dict[str, Any] = {"facecolor": "0.85", "edgecolor": "0.3", "linestyle": "--", "zorder": 0.6}
_CONTROL: dict[str, Any] = {"facecolor": "#fbf0cf", "zorder": 0.3}
VISIBLE_SHARE = 0.04  # of its axis; a panel with only lower bars says how low
_RESCALED = "* some or all from fewer inputs, with L1 and L2 rescaled"


def prepared(table: pd.DataFrame, distances: Sequence[str], pooled: bool) -> pd.DataFrame:
    """The table with names as text, a `hue` per discretisation, and rescaled attacks starred."""
    own = [name for name in table.select_dtypes("float") if name not in DISTANCES]
    for distance in distances:
        require_choice("distance", distance, [*DISTANCES, *own])
    if missing := [name for name in (*KEYS, *distances) if name not in table]:
        raise InputError(f"The table lacks the column {missing[0]!r}. Pass what lb.sweep returns.")
    if table.empty or not len(distances):
        raise InputError("There is nothing to draw: give at least one row and one distance.")
    table = table.reset_index(drop=True).astype({"dataset": str, "attack": str})
    table["dataset"] = [DATASET_TITLES.get(name, name) for name in table["dataset"]]
    table["hue"] = table["strategy"] + table["n_intervals"].astype(str)
    table.loc[table["extended"] & (not pooled), "hue"] += "-X"
    if "rescaled" in table:
        table.loc[table.groupby("attack")["rescaled"].transform("any"), "attack"] += "*"
    return table


def discretisation_colour(name: str) -> tuple[float, ...]:
    """The same in every figure, for a name such as "uniform5". It is lighter with "-X" after it."""
    plain = name.removesuffix("-X")
    strategy = plain.rstrip("0123456789")
    # Steps of the golden ratio keep near numbers of intervals far apart on the colour wheel.
    hue = (0.618 * int(plain.removeprefix(strategy)) + 0.47 * STRATEGIES.index(strategy)) % 1
    colour = _PAPERS_COLOURS.get(plain) or sns.husl_palette(1, h=hue, l=0.55)[0]
    return tuple(colour if name == plain else (0.5 + 0.5 * part for part in colour))


def hue_colours(table: pd.DataFrame) -> dict[str, Any]:
    """The table's discretisations in order, each extended one after its plain one, with colours."""
    plain = table["hue"].str.removesuffix("-X").unique()
    names = (name + end for name in plain for end in ("", "-X"))
    return {name: discretisation_colour(name) for name in names if name in set(table["hue"])}


def whisker(values: pd.Series) -> np.ndarray:
    """seaborn's own 95% bootstrap interval of the mean, without its loop over resamples."""
    resamples = np.random.default_rng(0).choice(values.to_numpy(), (200, len(values)))
    return np.percentile(resamples.mean(axis=1), [2.5, 97.5])


def _bars(
    ax: Axes, rows: pd.DataFrame, x: str, places: list[str], distance: str, colours: dict[str, Any]
) -> bool:
    """One panel. Returns whether it has a bar with a fallback value, which gets a cross."""
    hues, marked = list(colours), rows[fallbacks(rows).get(distance, rows.index < 0)]
    if len(rows):
        numbered = rows.assign(place=rows[x].map(places.index))
        sns.barplot(numbered, x="place", y=distance, order=range(len(places)), hue="hue",
                    hue_order=hues, palette=colours, saturation=1, dodge=True, errorbar=whisker,
                    linewidth=0, err_kws={"linewidth": 0.9}, legend=False, ax=ax)  # fmt: skip
    for (place, hue), value in marked.groupby([x, "hue"])[distance].first().items():
        offset = 0.8 * ((hues.index(hue) + 0.5) / len(hues) - 0.5)
        ax.plot(places.index(place) + offset, value, **_CROSS)
    for place in rows.loc[rows["attack"] == CONTROL, x].unique():
        ax.axvspan(places.index(place) - 0.5, places.index(place) + 0.5, **_CONTROL)
    ax.set_xticks(range(len(places)), places, parse_math=False)
    ax.set(xlabel="", xlim=(-0.5, len(places) - 0.5))
    return bool(len(marked))


def _panels(
    table: pd.DataFrame,
    distances: Sequence[str],
    across: str,
    x: str,
    size: tuple[float, float],
    ticks: pd.DataFrame | None,
    title: str,
) -> Figure:
    """A row of panels per data set and distance, a column per value of `across`."""
    lines, colours = list(product(table["dataset"].unique(), distances)), hue_colours(table)
    columns, places = (list(table[key].unique()) for key in (across, x))
    width = max(size[0] * len(columns) + 0.8, 7)
    figure = Figure((width, size[1] * len(lines) + 1.1), layout="constrained")
    axes = figure.subplots(len(lines), len(columns), sharey="row", squeeze=False)
    bands = {}
    for tick in () if ticks is None else ticks.itertuples():
        span = tick.top_tick, tick.top_tick + tick.step
        bands[DATASET_TITLES.get(tick.dataset, tick.dataset), tick.distance] = span
    crossed, largest = False, {}
    for line, (dataset, distance) in zip(axes, lines, strict=True):
        for ax, column in zip(line, columns, strict=True):
            rows = table[(table["dataset"] == dataset) & (table[across] == column)]
            crossed |= _bars(ax, rows, x, places, distance, colours)
            if (dataset, distance) in bands:
                ax.axhspan(*bands[dataset, distance], linewidth=0.6, **_BAND)
            largest[ax] = rows[distance].max()
            ax.set_ylabel(f"{dataset}\n{distance} distance", parse_math=False)
            ax.set_xlabel(x)
            ax.label_outer()
        line[0].set_ylim(
            1.05 * min(0, *(ax.dataLim.y0 for ax in line)),
            1.05 * max(ax.dataLim.y1 for ax in line) or 1,
        )
    for ax, value in largest.items():
        if ax.get_ylim()[0] == 0 and value < VISIBLE_SHARE * ax.get_ylim()[1]:
            note = f"at most {value:.2g}" if value else "all 0"
            ax.text(0.5, 0.1, note, transform=ax.transAxes, ha="center", size=8, color="0.3")
    for ax, column in zip(axes[0], columns, strict=True):
        ax.set_title(column, parse_math=False)
    keys: list[Any] = [Patch(color=colour, label=name) for name, colour in colours.items()]
    keys += [Line2D([], [], color="0.25", linewidth=0.9, label="95% interval")]
    if bands:
        keys.append(Patch(label="where the paper's axis ends", **_BAND))
    if CONTROL in set(table["attack"]):
        keys.append(Patch(label="control: no shift", **_CONTROL))
    if crossed:
        keys.append(Line2D([], [], label="a run had a zero denominator", **_CROSS))
    n_columns = math.ceil(len(keys) / math.ceil(len(keys) / int(width / 2)))
    figure.legend(handles=keys, loc="outside lower center", ncols=n_columns, frameon=False)
    notes = [title, _RESCALED] if "rescaled" in table and table["rescaled"].any() else [title]
    figure.suptitle("\n".join(filter(None, notes)), parse_math=False)
    return figure


def plot_shift(
    table: pd.DataFrame,
    distances: Sequence[str] = HEADLINE,
    *,
    pooled: bool = True,
    ticks: pd.DataFrame | None = None,
    title: str = "",
) -> Figure:
    """Draw a table from `sweep`. Bars are means over runs, with 95% bootstrap intervals.

    Parameters
    ----------
    table
        What `sweep` returned. The bars of its `control` stand on a tinted ground.
    distances
        Those to draw, a row of panels for each. Your own from `sweep` go by their names.
    pooled
        True is the paper's Figure 6: a column per attack, and one bar for the plain and the
        extended intervals together. False is Figures 7 to 12: a column per extractor, and a bar per
        discretisation.
    ticks
        A `top_tick` and `step` to mark, for each `dataset` and `distance`.
    title
        Text above the figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, not yet shown or saved.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import paths
    >>> table = pd.read_csv(paths.bundled("data", "results", "adversarial_shift.csv"))
    >>> len(lb.plot_shift(table[table["attack"] == "fgsm"], ["cos"]).axes)  # MNIST and CIFAR-10
    2
    """
    distances = [distances] if isinstance(distances, str) else distances
    table = prepared(table, distances, pooled)
    if pooled:
        return _panels(table, distances, "attack", "extraction", (1.9, 1.45), ticks, title)
    width = 0.5 + 0.55 * table["attack"].nunique()
    return _panels(table, distances, "extraction", "attack", (width, 2), ticks, title)
