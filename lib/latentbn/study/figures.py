"""Figures that judge the paper: values beside thresholds and controls, and two explorers."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from latentbn.drawing import COLOURS, PALETTE, panels, shared_legend
from latentbn.paper.distances import DISTANCES, fallbacks
from latentbn.paper.shift_figures import prepared, whisker
from latentbn.study.notebook import Chart
from latentbn.study.verdicts import intervals

_COLOURS = {True: PALETTE[0], False: PALETTE[3]}
BLUE, ORANGE = PALETTE.as_hex()[:2]
LEGEND = {"orient": "bottom", "direction": "vertical", "title": None, "labelLimit": 0}


def _verdict_panel(ax: Axes, verdict: dict[str, Any]) -> None:
    cases, controls = verdict["intervals"], verdict["controls"]
    places, colours = np.arange(len(cases)), cases["passed"].map(_COLOURS).tolist()
    ax.hlines(places, cases["low"], cases["high"], colours, linewidth=1.2)
    ax.scatter(cases["mean"], places, 14, colours, zorder=3)
    for place, control in enumerate(controls.values(), start=len(cases)):
        ax.axhspan(place - 0.5, place + 0.5, color="0.94", zorder=0)
        colours = control["passed"].map(_COLOURS).tolist()
        ax.scatter(control["mean"], np.full(len(control), place), 18, colours, marker="x", lw=1)
    ax.axvline(verdict["threshold"], color="k", linestyle="--", linewidth=1)
    names = [", ".join(map(str, case)) for case in cases.index.to_frame().to_numpy()]
    names += [f"control that {role}" for role in controls]
    ax.set_yticks(range(len(names)), names, size=8, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_title(textwrap.fill(verdict["claim"], 44), size=9.5)
    ax.set_xlabel(f"{verdict['statistic']}:\nmust be {verdict['must be']} the line", size=8.5)


def verdict_intervals(verdicts: list[dict[str, Any]]) -> Figure:
    """A panel per verdict, with a row per case and per control."""
    n_columns = min(len(verdicts), 2)
    rows = [verdicts[first : first + n_columns] for first in range(0, len(verdicts), n_columns)]
    heights = [0.16 * (max(len(it["intervals"]) for it in row) + 2) for row in rows]
    size = 3 + 4 * n_columns, sum(heights) + 1.1 * len(rows) + 0.4
    figure, axes = panels(size, len(rows), n_columns, height_ratios=heights)
    for ax, verdict in zip(axes, verdicts, strict=False):
        _verdict_panel(ax, verdict)
    for ax in axes[len(verdicts) :]:
        ax.remove()
    labels = {True: "a case whose whole 95% interval passes", False: "one that does not"}
    keys = [Line2D([], [], color=_COLOURS[k], marker="o", label=v) for k, v in labels.items()]
    keys.append(Line2D([], [], color="k", linestyle="--", linewidth=1, label="threshold"))
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    return figure


def paired_probabilities(reference: np.ndarray, others: Mapping[str, np.ndarray]) -> Figure:
    """What a distance sees: each position of two vectors as a point. Zeros lie along the edges."""
    figure, axes = panels((3.7 * len(others) + 0.5, 3.7), 1, len(others), sharex=True, sharey=True)
    values = np.concatenate([reference, *others.values()])
    floor = values[values > 0].min(initial=1) / 3
    for ax, (name, other) in zip(axes, others.items(), strict=True):
        points = np.maximum(reference, floor), np.maximum(other, floor)
        alpha = float(np.clip(1000 / len(other), 0.1, 0.7))
        ax.scatter(*points, 6, alpha=alpha, linewidth=0, label="a pair (zeros at the edge)")
        ax.set(xscale="log", yscale="log", xlabel="probability of a clean input")
        ax.axline((floor, floor), (3 * floor, 3 * floor), color="0.3", linewidth=0.8, label="equal")
        ax.set_title(name, parse_math=False)
    axes[0].set_ylabel("probability of its counterpart")
    shared_legend(figure, axes[0], markerscale=3)
    return figure


def interval_dots(values: pd.DataFrame, baseline: str | None = None) -> Figure:
    """A panel per column, with each row's mean over runs and its 95% interval.

    The index has the levels (colour, row, "run"). The row called `baseline` is shaded.
    """
    found = {str(title): intervals(column) for title, column in values.items()}
    return dots(found, "95% interval over runs", baseline)


def dots(found: Mapping[str, pd.DataFrame], key: str, baseline: str | None = None) -> Figure:
    """A panel per title, with the `mean`, `low` and `high` of each (colour, row)."""
    hues, rows = map(next(iter(found.values())).index.unique, (0, 1))
    size = 2.7 * len(found) + 2.4, (0.16 + 0.1 * len(hues)) * len(rows) + 1.5
    figure, axes = panels(size, 1, len(found), sharey=True)
    for ax, (title, table) in zip(axes, found.items(), strict=True):
        for number, (hue, own) in enumerate(table.groupby(level=0, sort=False)):
            places = rows.get_indexer(own.index.get_level_values(1))
            places = places + 0.6 * ((number + 0.5) / len(hues) - 0.5)
            ax.hlines(places, own["low"], own["high"], color=COLOURS[number])
            ax.plot(own["mean"], places, "osD^v"[number], color=COLOURS[number], ms=4.5, label=hue)
        if baseline:
            place = rows.get_loc(baseline)
            ax.axhspan(place - 0.5, place + 0.5, color="0.93", zorder=0, label="baseline")
        ax.set_xlabel(textwrap.fill(title, 32), parse_math=False)
    axes[0].plot([], [], color="0.3", label=key)
    axes[0].set_yticks(range(len(rows)), rows)
    axes[0].set_ylim(len(rows) - 0.5, -0.5)
    shared_legend(figure, axes[0])
    return figure


def _menu(name: str, options: Any, first: str | None = None) -> Chart:
    options = list(options)
    bind = {"input": "select", "options": options, "name": name.replace("_", " ") + " "}
    return {"name": name, "value": first if first in options else options[0], "bind": bind}


def _chart(table: pd.DataFrame, controls: list[Chart], steps: list[Chart], **parts: Any) -> Chart:
    """Each control that is named after a column keeps the rows that have its value."""
    numbers = dict.fromkeys(table.select_dtypes("number"), "number")
    rows = table.to_csv(index=False, float_format="%.4g", lineterminator="\n")
    kept = [f"datum.{it['name']} == {it['name']}" for it in controls if it["name"] in table]
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
        "data": {"values": rows, "format": {"type": "csv", "parse": numbers}},
        "params": controls,
        "transform": [{"filter": " && ".join(kept)}, *steps],
        "width": 460,
        "height": {"step": 28},
        "config": {"legend": LEGEND, "axis": {"labelFontSize": 12}},
    } | parts


def _picked(**suffixes: str) -> list[Chart]:
    """Take each field from the column of the distance that the reader has picked."""
    return [{"calculate": f"datum[distance + '{end}']", "as": k} for k, end in suffixes.items()]


def _number(field: str, title: str) -> Chart:
    labels = "format(datum.value, datum.value > 0 && datum.value < 0.01 ? '.2~e' : ',.3~r')"
    axis = {"tickCount": 4, "labelExpr": labels}
    return {"field": field, "type": "quantitative", "title": title, "axis": axis}


def _mean_distances(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each distance's mean over runs, its interval, and whether some run had a fallback value."""
    groups = rows.groupby(keys, sort=False)[list(DISTANCES)]
    low, high = (groups.agg(lambda runs, side=side: whisker(runs)[side]) for side in (0, 1))
    fell = fallbacks(rows).groupby([rows[key] for key in keys], sort=False).any().astype(int)
    parts = {"": groups.mean(), "_low": low, "_high": high, "_fell": fell}
    return pd.concat([it.add_suffix(end) for end, it in parts.items()], axis=1).reset_index()


def shift_explorer(tables: dict[str, pd.DataFrame]) -> Chart:
    """Figure 6 for one abstraction at a time. `tables` has a sweep for each set-up of attacks."""
    parts = (prepared(it, DISTANCES, pooled=False).assign(attacks=k) for k, it in tables.items())
    rows = pd.concat(parts, ignore_index=True)
    rows = rows.rename(columns={"dataset": "data_set", "hue": "discretisation"})
    rows["attack"] = rows["attack"].str.rstrip("*") + rows["n_inputs"].map(" ({:,})".format)
    keys = ["data_set", "extraction", "discretisation", "attacks"]
    controls = [_menu(key, rows[key].unique()) for key in keys]
    controls.insert(1, _menu("distance", DISTANCES, "cos"))
    kinds = ["an attack", "control: no shift", "a run had a zero denominator"]
    which = (
        f"datum.fell ? '{kinds[2]}' : test(/^clean/, datum.attack) ? '{kinds[1]}' : '{kinds[0]}'"
    )
    colour = {"field": "kind", "scale": {"domain": kinds, "range": [BLUE, ORANGE, "lightgray"]}}
    title, bars = "distance (mean, 95% interval)", {"type": "bar", "tooltip": True}
    return _chart(
        _mean_distances(rows, [*keys, "attack"]),
        controls,
        [
            *_picked(mean="", low="_low", high="_high", fell="_fell"),
            {"calculate": which, "as": "kind"},
        ],
        encoding={"y": {"field": "attack", "sort": None, "title": "attack (number of inputs)"}},
        layer=[
            {"mark": bars, "encoding": {"x": _number("mean", title), "color": colour}},
            {"mark": "rule", "encoding": {"x": _number("low", title), "x2": {"field": "high"}}},
        ],
    )


def floor_explorer(table: pd.DataFrame, n_intervals: int, strategy: str) -> Chart:
    """Each `feature`'s distances beside those that end in "_floor", by `cuts` and `intervals`."""
    least, most = table["intervals"].agg(["min", "max"]).tolist()
    slider = {"input": "range", "min": least, "max": most, "step": 1, "name": "intervals "}
    controls = [
        {"name": "intervals", "value": min(max(n_intervals, least), most), "bind": slider},
        _menu("cuts", table["cuts"].unique(), strategy),
        _menu("distance", DISTANCES, "cos"),
    ]
    scale = {"domain": ["measured", "noise floor"], "range": [BLUE, "black"]}
    marks: dict[str, Chart] = {
        "measured": {"type": "bar"},
        "noise floor": {"type": "tick", "thickness": 3},
    }
    layers = [
        {
            "mark": mark | {"tooltip": True, "opacity": 1},
            "encoding": {
                "x": _number(field, "sensitivity"),
                "color": {"datum": name, "scale": scale},
            },
        }
        for field, (name, mark) in zip(["value", "floor"], marks.items(), strict=True)
    ]
    axis = {"field": "feature", "sort": None, "title": "shifted feature"}
    return _chart(
        table, controls, _picked(value="", floor="_floor"), encoding={"y": axis}, layer=layers
    )
